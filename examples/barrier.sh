#!/usr/bin/env bash
# Where must a barrier stand for the sand to end at a runout of 1.4? The solver then checks the answer.
set -euo pipefail
out=${1:-barrier}
scene=$(dirname "$0")/scenes/barrier.yaml
model=(--model_file pretrained --steps 200 --output_path "$out")

gns-kan invert "${model[@]}" --scene "$scene" --vary barrier.shift.x=0:0.12 --runout 1.4
python - "$scene" "$out" <<'PYTHON'
import json, sys, yaml
from pathlib import Path
scene, out = yaml.safe_load(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
shift = json.loads((out / "inversion.json").read_text())["values"]["barrier.shift.x"]
box = scene["obstacles"]["barrier"]["box"]
box["x"] = [x + shift for x in box["x"]]
(out / "placed.yaml").write_text(yaml.safe_dump(scene))
PYTHON
gns-kan rollout "${model[@]}" --scene "$out/placed.yaml" --solver --render
