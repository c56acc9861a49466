# A column with more particles than any in training, in a longer box.
bounds: {x: [0, 0.9], y: [0, 0.5]}
materials:
  sand: {friction_angle: 33}
bodies:
  column: {box: {x: [0, 0.14], y: [0, 0.32]}}
