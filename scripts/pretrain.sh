#!/usr/bin/env bash
# Makes the sand model that comes with the package, and the README's animation of it. The work goes to a new folder.
set -euo pipefail
work=${1:?name a new folder}
root=$(dirname "$0")/..
gns-kan generate sand --friction_range 20 45 --train 200 --output_path "$work/sand"
gns-kan train --preset small --ntraining_steps 26000 --nsave_steps 6500 --data_path "$work/sand" --model_path "$work/run"
python -c 'import shutil, sys; from pathlib import Path; from gns_kan.model.folder import find
shutil.copy(find(Path(sys.argv[1]), "best"), sys.argv[2])' "$work/run" "$root/gns_kan/model/pretrained-sand.pt"
gns-kan demo --pretrained --output_path "$work/demo"
gns-kan render "$work/demo/pretrained/rollout_ex0.h5" --size 320 --frame_step 2 --output_path "$work"
cp "$work/rollout_ex0.gif" "$root/docs/pretrained.gif"
