# python -m deeponet train custom --config examples/deeponet.yaml --data_path flow.mat
# Any flag can stand here. Flags override this file, and it overrides the preset.
inputs: [k, f]
outputs: [pressure]
points: [nodes]
preset: mlp
ntraining_steps: 20000
model_path: models/flow
