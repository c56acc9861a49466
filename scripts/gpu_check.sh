#!/usr/bin/env bash
# Runs the GPU tests and benchmarks with the Python that is active, installing nothing. It needs pytest and scipy.
# Prints the tests' result and one table. Further arguments go to tools/benchmark.py.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "error: torch sees no GPU")'

status=0
"$python" -m pytest -q -m gpu --tb=short || status=$?
"$python" tools/benchmark.py --device cuda --particles 2600 --tasks train \
  --contenders compiled eager tf32:torch tf32:triton bf16:triton "$@"
exit "$status"
