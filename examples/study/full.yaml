# The paper's particle study at full size, on a GPU. For each of sand and water:
#   gns-kan generate sand --train 1000 --valid 30 --test 25 --cells 64 --box_size 1 --frames 320
#   gns-kan compare --config examples/study/full.yaml --data_path sand --output_path study-sand
# To use several GPUs, train each preset with torchrun, and give compare the run folders as --models.
models: [kan-64, mlp-128, mlp-256, mlp-128-128]
ntraining_steps: 2e6
max_minutes: 720
seeds: 3
validation_interval: 50000
input_noise: 0.01
