# Sourced by the other scripts: goes to the project's root, and makes .venv from the pinned versions
# if it is missing, unfinished, or older than the pins.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
pins=$(cat scripts/constraints.txt pyproject.toml; pwd)
if [ "$pins" != "$(cat .venv/installed 2>/dev/null)" ]; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "error: gns-kan needs Python 3.11 or later; name one in PYTHON" >&2
    exit 1
  fi
  echo "Installing into .venv"
  "$python" -m venv .venv
  .venv/bin/python -m pip install --constraint scripts/constraints.txt torch
  .venv/bin/python -m pip install --constraint scripts/constraints.txt --editable '.[dev]'
  printf '%s\n' "$pins" >.venv/installed
fi
export PATH="$PWD/.venv/bin:$PATH"
