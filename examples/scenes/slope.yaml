# A bank of sand fails on a hillside, in a box that is longer than any in training.
bounds: {x: [0, 0.8], y: [0, 0.4]}
materials:
  sand: {friction_angle: 28}
bodies:
  bank:
    polygon: [[0, 0], [0.17, 0], [0.14, 0.27], [0, 0.3]]
obstacles:
  hill:
    terrain: [[0, 0.12], [0.1, 0.1], [0.32, 0]]
