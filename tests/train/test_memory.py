import re
import sys
from pathlib import Path

import pytest

from gns_kan.data.dataset import write_dataset
from tests import helpers
from tests.train.runs import LOOPBACK, TRAIN, flags, started, wait_for


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_creep_over_scenes_of_many_sizes(tmp_path, monkeypatch):
    monkeypatch.setitem(LOOPBACK, "OMP_NUM_THREADS", "1")  # on a busy machine, two threads wait for each other
    scenes = [helpers.trajectory(particles, seed=particles) for particles in range(200, 2001, 100)]
    write_dataset(tmp_path / "data", {"train": scenes}, helpers.metadata(radius=0.008))
    more = ["--recompute_statistics", "--batch_size=1", "--nsave_steps=500", "--ntraining_steps=100000"]
    folder, peaks = tmp_path / "run", []
    with started(*TRAIN, *flags(tmp_path / "data", folder, *more), until=folder / "model-500.pt") as job:
        for step in (500, 1000, 1500, 2000):
            wait_for(folder / f"model-{step}.pt", job)
            peaks.append(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{job.pid}/status").read_text())[1]))
    assert peaks[-1] < 1.05 * peaks[0], peaks
