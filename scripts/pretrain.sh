#!/usr/bin/env bash
# Makes the sand model that comes with the package, and the README's animation of it. The work goes to a new folder.
# These are the stages that made the shipped file. An earlier version ran the first four, so the weights will differ.
set -euo pipefail
work=${1:?name a new folder}
root=$(dirname "$0")/..
gns-kan generate sand --friction_range 20 45 --train 200 --output_path "$work/sand"
gns-kan generate mixed --train 400 --valid 20 --test 0 --seed 1 --output_path "$work/mixed"
best() { python -c 'import sys, pathlib, gns_kan.model.folder as f; print(f.find(pathlib.Path(sys.argv[1]), "best"))' "$1"; }

# Each stage goes on from the best model of the one before.
train() {
  gns-kan train --preset small --data_path "$work/mixed" --model_path "$work/$2" --init_from "$(best "$work/$1")" "${@:3}"
}

gns-kan train --preset small --data_path "$work/sand" --model_path "$work/first" --ntraining_steps 26000 --nsave_steps 6500 \
  --unroll_steps 0 --static_friction false
train first second --unroll_steps 0 --ntraining_steps 6000 --nsave_steps 6000 --lr_init 3e-3
train second third --unroll_steps 10 --ntraining_steps 3000 --nsave_steps 500 --validation_rollouts 10 --hold_at_rest false
train third fourth --unroll_steps 20 --ntraining_steps 450 --nsave_steps 450 --validation_rollouts 10 --hold_at_rest false \
  --batch_size 4 --lr_init 1.5e-4 --seed 1
train fourth fifth --unroll_steps 10 --ntraining_steps 600 --nsave_steps 600 --validation_rollouts 10 --static_friction true \
  --lr_init 2e-4
train fifth sixth --unroll_steps 20 --ntraining_steps 650 --nsave_steps 650 --validation_rollouts 10 \
  --batch_size 4 --lr_init 1e-4 --seed 2
train sixth seventh --unroll_steps 20 --ntraining_steps 200 --nsave_steps 200 --validation_rollouts 10 --mirror true \
  --batch_size 4 --lr_init 4e-5 --seed 3
python "$root/tools/check_physics.py" "$(best "$work/seventh")"
cp "$(best "$work/seventh")" "$root/gns_kan/model/pretrained-sand.pt"

gns-kan rollout --model_file pretrained --scene "$root/examples/scenes/slope.yaml" --steps 240 --solver --output_path "$work"
gns-kan render "$work/slope.h5" --size 400 --frame_step 2
cp "$work/slope.gif" "$root/docs/pretrained.gif"
