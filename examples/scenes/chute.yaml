# Sand pours on a ramp, falls off its end, and leaves. A paddle sweeps the floor towards the outlet.
materials:
  sand: {friction_angle: 25}
bodies:
  heap:
    polygon: [[0.1, 0], [0.3, 0], [0.2, 0.08]]
obstacles:
  ramp:
    polygon: [[0.02, 0.33], [0.3, 0.17], [0.3, 0.13], [0.02, 0.29]]
  paddle:
    box: {x: [0.02, 0.06], y: [0, 0.08]}
    velocity: [0.3, 0]
    until: 0.6
inlets:
  hopper:
    box: {x: [0.08, 0.16], y: [0.36, 0.4]}
    velocity: [0.3, -0.7]
outlets:
  drain:
    box: {x: [0.38, 0.5], y: [0, 0.06]}
