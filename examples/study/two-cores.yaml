# The same study at a size that a CPU finishes in half an hour. For each of sand and water:
#   gns-kan generate sand --valid 0 --test 25 --cells 12 --frames 50 --dt 0.0075
#   gns-kan compare --config examples/study/two-cores.yaml --data_path sand --output_path study-sand
models: [kan-64, mlp-128, mlp-256, mlp-128-128, "small:kan", "small:mlp"]
ntraining_steps: 400
max_minutes: 0.75
seeds: 3
