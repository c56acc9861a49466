import os
import subprocess
from pathlib import Path

PYTHON = """#!/bin/sh
echo "$*" >> "$CALLS"
case "$*" in
  *pytest*) printf 'SKIPPED [1] tests/a.py:1: needs a C++ compiler\\n7 passed, 1 skipped\\n' ;;
  *"--preset fast"*) exit 1 ;;
  *benchmark.py*) printf '| model |\\n| %s |\\n' "$*" ;;
esac
"""


def test_it_goes_on_past_a_part_that_fails_and_names_it_and_the_skipped_tests(tmp_path):
    python = tmp_path / "python"
    python.write_text(PYTHON)
    python.chmod(0o755)
    environment = os.environ | {"PYTHON": str(python), "CALLS": str(tmp_path / "calls")}
    script = Path(__file__).parents[1] / "scripts" / "gpu_check.sh"
    job = subprocess.run(["bash", script, tmp_path / "logs"], env=environment, capture_output=True, text=True)
    lines = job.stdout.splitlines()
    assert (job.returncode, job.stderr) == (1, "")
    assert [line.split(":")[0] for line in lines if "FAILED" in line] == ["fast"]
    assert "SKIPPED [1] tests/a.py:1: needs a C++ compiler" in lines
    assert sum(line.startswith("|") for line in lines) == 5
    calls = (tmp_path / "calls").read_text()
    assert (calls.count("torch.distributed.run"), calls.count("gns_kan export")) == (3, 2)
    assert "test_gpu_workflows.py" in calls
    assert "test_terrain_files.py" not in calls  # which imports rasterio
