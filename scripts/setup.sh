# Sourced by the other scripts: goes to the project's root, and makes .venv from the pinned versions
# if it is missing, unfinished, or older than the pins.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
pins=$(cat .python-version scripts/constraints.txt pyproject.toml; pwd)
if [ "$pins" != "$(cat .venv/installed 2>/dev/null)" ]; then
  version=$(cat .python-version)
  python=${PYTHON:-$(command -v "python$version" || echo python3)}
  if [[ "$("$python" --version 2>&1)" != "Python $version."* ]]; then
    echo "error: the pinned versions need Python $version; install it, or name it in PYTHON" >&2
    exit 1
  fi
  echo "Installing into .venv"
  if [[ "$(.venv/bin/python --version 2>&1)" != "Python $version."* ]]; then
    "$python" -m venv --clear .venv
  fi
  .venv/bin/python -m pip install --constraint scripts/constraints.txt torch
  .venv/bin/python -m pip install --constraint scripts/constraints.txt --editable '.[dev]'
  printf '%s\n' "$pins" >.venv/installed
fi
export PATH="$PWD/.venv/bin:$PATH"
