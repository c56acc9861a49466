# A slope 30 m high fails, and runs against a wall before a road. For the model soil-2d, in metres and pascals.
materials:
  soil: {friction_angle: 22, cohesion: 5000, density: 1900}
bodies:
  slope:
    polygon: [[0, 0], [50, 0], [32, 30], [0, 30]]
obstacles:
  wall:
    box: {x: [60, 63], y: [0, 6]}
gauges:
  toe: {x: 55}
  road: {x: 70}
