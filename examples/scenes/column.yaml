# A column of sand against the left wall. Metres and seconds, as the pretrained model has them.
materials:
  sand: {friction_angle: 30}
bodies:
  column:
    box: {x: [0, 0.11], y: [0, 0.19]}
