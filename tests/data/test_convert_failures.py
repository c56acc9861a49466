"""What `convert` leaves behind when it is stopped, or the disk is full."""

import gzip
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.data.converting import converted, flight, refusal

ROOT = Path(__file__).parents[2]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals, limits and /proc")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("run.npy", flight(200))


def convert_after(code, source="run.npy"):
    """In a process of its own, which first runs `code`."""
    program = (
        f"import sys\nfrom gns_kan.commands import main\nimport gns_kan.data.conversion.convert as module\n{code}\n"
    )
    command = [sys.executable, "-c", f"{program}sys.exit(main())", "convert", source, "--split=train"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([*command, "--output_path=out"], env=environment, capture_output=True, text=True)


@on_linux
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_signal_leaves_no_scratch_files(tmp_path, name):
    number = getattr(signal, name)
    result = convert_after(f"import os\nmodule.check_alike = lambda *_: os.kill(os.getpid(), {int(number)})")
    assert result.returncode in (-number, 128 + number)
    left = list(tmp_path.rglob("*"))
    if name == "SIGKILL":  # which gives no chance to remove an empty lock or folder
        left = [entry for entry in left if entry.is_file() and entry.stat().st_size]
    assert [entry.name for entry in left] == ["run.npy"]


@on_linux
def test_no_file_is_deleted_while_it_is_mapped(monkeypatch):
    """Windows refuses that, and NFS leaves a hidden file that keeps its folder from being removed."""
    deleted_while_mapped = []
    unlink = os.unlink

    def watched(path, *, dir_fd=None):
        inode = str(os.stat(path, dir_fd=dir_fd, follow_symlinks=False).st_ino)
        if inode in [line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines()]:
            deleted_while_mapped.append(path)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", watched)
    np.testing.assert_array_equal(converted("run.npy", "--split=train").read("train")[0].positions, flight(200))
    assert deleted_while_mapped == []


@on_linux
@pytest.mark.parametrize("room", [1000, 115_300, 121_500], ids=["scratch", "positions", "the end"])
def test_a_full_disk_gets_one_line_and_leaves_nothing(tmp_path, room):
    converted("run.npy", "--split=train", output="roomy")  # also fills Numba's cache
    assert Path("roomy/train.h5").stat().st_size > room
    result = convert_after(f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))")
    assert result.returncode == 1
    assert re.fullmatch(r"error: \S*out\S* cannot be written: File too large.*\n", result.stderr)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["roomy", "run.npy"]


def test_a_dump_of_blank_lines_is_refused_before_its_end(tmp_path, capsys):
    Path("run.dump.gz").write_bytes(gzip.compress(b"\n" * 10**6) * 3 + b"never reached")
    assert "has over 1,000,000 characters without a line that starts with ITEM:" in refusal(
        capsys, tmp_path, "run.dump.gz", "--split=train"
    )
