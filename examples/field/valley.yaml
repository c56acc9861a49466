# A slab 12 m deep slides into a valley, towards a dam and a road. For the model soil-3d, in survey coordinates.
materials:
  soil: {friction_angle: 28, cohesion: 2000}
bodies:
  slab:
    release: {polygon: [[512015, 4130075], [512060, 4130070], [512065, 4130125], [512020, 4130130]], depth: 12}
obstacles:
  ground: {terrain: valley.asc, friction_angle: 22}
  dam: {box: {x: [512170, 512178], y: [4130085, 4130115], z: [790, 812]}}
gauges:
  house: {x: 512160, y: 4130118}
  road: {x: 512190}
