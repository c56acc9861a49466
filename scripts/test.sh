#!/usr/bin/env bash
# Sets up, then lints, type-checks and tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
ruff check .
ruff format --check .
mypy
lint-imports
# Two files at a time, each on one thread.
OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile "$@"
