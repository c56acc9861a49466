#!/usr/bin/env bash
# Checks and times gns-kan on a GPU, with the Python that is active, and installs nothing. That Python needs the
# package's dependencies but rasterio, and pytest, pytest-xdist and hypothesis. A part that fails is named,
# and the others go on. The logs are kept in the folder that is given, or in a new one.
set -uo pipefail
folder=$(realpath "${1:-$(mktemp -d)}")
mkdir -p "$folder"
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "error: torch sees no GPU")' || exit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

part() {
  local name=$1 start=$SECONDS outcome=passed
  shift
  "$@" > "$folder/$name.log" 2>&1 || { outcome=FAILED; touch "$work/failed"; }
  echo "$name: $outcome in $((SECONDS - start)) s; see $folder/$name.log"
}

main_job() {
  local model=(--data_path "$work/sand" --model_path "$work/$1")
  "$python" -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
    --nproc_per_node 1 -m gns_kan.train --mode train --preset "$1" "${model[@]}" --ntraining_steps 300 \
    --loader_workers 2 &&
    "$python" -m gns_kan.rollout "${model[@]}" --output_path "$work/$1/rollouts" &&
    "$python" -m gns_kan export "${model[@]}" --output_file "$work/$1/simulator.pt"
}

benchmark=("$python" tools/benchmark.py --device cuda --particles 2600)
kan_training=(--presets kan-64 --tasks train --contenders compiled tf32 tf32:triton bf16:triton)
own_training=(--presets small base --tasks train --contenders tf32 --own_recipe)
kan_rollouts=(--presets kan-64 --tasks rollout --contenders fp32 fp32:triton)
own_rollouts=(--presets small base --tasks rollout --contenders fp32 --own_recipe)

# Side by side, each on one thread. Only the test files that name a device are read, as others import libraries that a
# GPU's container may lack. The short benchmark fills the compiler's cache for the timed one.
mapfile -t files < <(grep -rlE 'mark\.gpu|\bdevice\b' tests --include='test_*.py')
workers=$(($(getconf _NPROCESSORS_ONLN) / 2 + 1))
(
  export OMP_NUM_THREADS=1
  part tests "$python" -m pytest "${files[@]}" -m "gpu and not slow" --tb=short \
    --numprocesses "$workers" --maxprocesses 9 --dist worksteal &
  part compiling "${benchmark[@]}" "${kan_training[@]}" --rounds 1 &
  part generate "$python" -m gns_kan generate sand --output_path "$work/sand" --train 8 --valid 1 --test 2
  for preset in small fast kan-64; do
    part "$preset" main_job "$preset" &
  done
  wait
)

# One at a time from here, as they are timed.
part kan-training "${benchmark[@]}" "${kan_training[@]}"
part own-training "${benchmark[@]}" "${own_training[@]}"
part kan-rollouts "${benchmark[@]}" "${kan_rollouts[@]}"
part own-rollouts "${benchmark[@]}" "${own_rollouts[@]}"
grep -E '^(SKIPPED|FAILED|ERROR)' "$folder/tests.log"
tail -n 1 "$folder/tests.log"
grep -h '^|' "$folder"/{kan,own}-{training,rollouts}.log | awk '!seen[$0]++'
echo "It took $SECONDS s."
test ! -e "$work/failed"
