#!/usr/bin/env bash
# Which friction angle explains a deposit? The solver stands for the experiment, with an angle of 30 degrees.
set -euo pipefail
out=${1:-friction}
model=(--model_file pretrained --scene "$(dirname "$0")/scenes/column.yaml" --steps 200 --output_path "$out")

gns-kan rollout "${model[@]}" --solver
python - "$out" <<'PYTHON'
import sys, h5py, numpy
with h5py.File(f"{sys.argv[1]}/column.h5") as file:
    numpy.savetxt(f"{sys.argv[1]}/deposit.csv", file["ground_truth_rollout"][-1], delimiter=",", header="x,y", comments="")
PYTHON
gns-kan invert "${model[@]}" --vary sand.friction_angle=20:45 --deposit "$out/deposit.csv"
