#!/usr/bin/env bash
# Runs the GPU tests and benchmarks with the Python that is active, installing nothing. It needs pytest and
# hypothesis, but neither jsonargparse nor scikit-fem. Prints each test's name and result, with the reason for a skip,
# and one table. Further arguments go to tools/benchmark.py.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "error: torch sees no GPU")'

status=0
"$python" -m pytest -v -m gpu --tb=short --continue-on-collection-errors || status=$?
"$python" tools/benchmark.py --device cuda --particles 2600 --tasks train \
  --contenders compiled eager tf32:torch tf32:triton bf16:triton "$@"
exit "$status"
