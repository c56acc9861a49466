# The column of column.yaml, with a barrier in its way.
materials:
  sand: {friction_angle: 25}
bodies:
  column:
    box: {x: [0, 0.11], y: [0, 0.19]}
obstacles:
  barrier:
    box: {x: [0.2, 0.24], y: [0, 0.05]}
