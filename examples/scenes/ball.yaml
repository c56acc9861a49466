# A ball of sand is thrown along the floor.
bounds: {x: [0, 0.8]}
materials:
  sand: {friction_angle: 30}
bodies:
  ball: {ball: {centre: [0.25, 0.2], radius: 0.09}, velocity: [0.6, 0]}
