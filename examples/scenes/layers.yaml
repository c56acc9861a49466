# Strong sand on weak sand.
bounds: {x: [0, 0.7]}
materials:
  weak: {friction_angle: 23}
  strong: {friction_angle: 38}
bodies:
  base: {box: {x: [0, 0.15], y: [0, 0.1]}, material: weak}
  cap: {polygon: [[0, 0.1], [0.15, 0.1], [0.1, 0.22], [0, 0.22]], material: strong}
