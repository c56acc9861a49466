"""Machines that are read-only, busy, or lack packages and data."""

import os
import shutil
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]

KERNELS_OF_BOTH_PACKAGES = """
import numba, torch
import deeponet, gns_kan.pictures.movie, gns_kan.data.trajectory_statistics, gns_kan.mpm.solver
import gns_kan.nn.kernels.kan_numba
import matplotlib.figure
from deeponet.model.parts import DenseKANLinear
from torch._inductor.runtime.cache_dir_utils import cache_dir

DenseKANLinear(2, 2)(torch.rand(3, 2))
print(gns_kan.__file__, cache_dir(), matplotlib.get_cachedir(), sep="\\n")
"""

SPINNING = """
import os, sys, time
from gns_kan.runtime.process import tune_process
tune_process()
import psutil, torch

def threads_become(count):
    deadline = time.monotonic() + 30
    while psutil.Process().num_threads() != count:
        assert time.monotonic() < deadline, "the threads go on as they were"
        time.sleep(0.01)

def spins():
    # A thread that waits by spinning, as it is told to for ever, is never asleep.
    values.add_(1)
    deadline = time.monotonic() + 1
    while any(open(f"/proc/self/task/{thread}/stat").read().rsplit(")")[-1].split()[0] == "R" for thread in team):
        if time.monotonic() > deadline:
            return True
    return False

load = 0.0
psutil.cpu_percent = lambda interval, percpu: time.sleep(interval) or [load] * os.cpu_count()
time.process_time = lambda: 0.0
time.sleep(0.6)  # a measurement of the real load may be under way
others = set(os.listdir("/proc/self/task"))
values = torch.zeros(2**20).add_(1)
team = set(os.listdir("/proc/self/task")) - others
quiet = psutil.Process().num_threads()
print(spins())
load = 100.0
threads_become(quiet + 1)
print(spins(), torch.get_num_threads())
[worker] = map(int, team)
deadline = time.monotonic() + 30
while len(os.sched_getaffinity(worker)) > 1 and time.monotonic() < deadline:
    values[: 2**16].add_(1)
    time.sleep(1e-4)
print(len(os.sched_getaffinity(worker)), len(os.sched_getaffinity(0)))
load = 0.0
threads_become(quiet)
print(spins(), len(os.sched_getaffinity(worker)))
"""


def python(*words, folder=ROOT, **variables):
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=folder, env=environment)


@pytest.fixture
def container(tmp_path):
    """Variables for a home in which no folder can be made, not even by root, and for an empty temporary folder."""
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    unset = ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "NUMBA_CACHE_DIR", "MPLCONFIGDIR", "TRITON_CACHE_DIR", "TRITON_HOME"]
    return dict.fromkeys(unset) | {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}


def test_kernels_run_where_the_packages_and_the_home_folder_are_read_only(tmp_path, container):
    for package in ("gns_kan", "deeponet"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
        for module in list((tmp_path / package).rglob("__init__.py")):
            module.with_name("__pycache__").touch()  # a file, so no cache goes there
    inductor = str(tmp_path / "home" / "inductor")
    result = python("-c", KERNELS_OF_BOTH_PACKAGES, folder=tmp_path, TORCHINDUCTOR_CACHE_DIR=inductor, **container)
    assert result.returncode == 0, result.stderr
    assert "MPLCONFIGDIR" not in result.stderr
    [private] = (tmp_path / "tmp").iterdir()
    package, *caches = map(Path, result.stdout.splitlines())
    assert package.is_relative_to(tmp_path)
    assert [cache.parent for cache in caches] == [private, private]
    assert list(private.rglob("kan_numba_dense*.nbc"))
    assert stat.S_IMODE(private.stat().st_mode) == 0o700


def test_a_cache_folder_is_used_again_unless_others_can_write_to_it(tmp_path, container):
    def cache(**variables):
        program = "import os, gns_kan; print(os.environ['NUMBA_CACHE_DIR'])"
        return Path(python("-c", program, **container | variables).stdout.strip())

    first = cache()
    assert first.is_relative_to(tmp_path / "tmp")
    assert cache() == first
    first.parent.chmod(0o777)
    other = cache().parent
    assert other != first.parent
    assert stat.S_IMODE(other.stat().st_mode) == 0o700
    assert cache(NUMBA_CACHE_DIR=str(tmp_path / "own")) == tmp_path / "own"


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores, on Linux")
def test_threads_sleep_and_share_a_core_only_while_other_programs_fill_the_cores():
    two_cores = "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])"
    result = python("-c", two_cores + SPINNING, OMP_NUM_THREADS="2", GOMP_SPINCOUNT="infinite")
    assert result.stdout.splitlines() == ["True", "False 2", "1 2", "True 2"], result.stderr


def test_the_gpu_tests_are_collected_without_jsonargparse_and_scikit_fem():
    program = "import sys, pytest; sys.modules.update(jsonargparse=None, skfem=None); sys.exit(pytest.main())"
    result = python("-c", program, "-m", "gpu", "--collect-only", "-q", "-p", "no:cacheprovider")
    assert result.returncode == 0, result.stdout
    assert "test_torchrun_with_one_rank_logs[cuda]" in result.stdout


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_missing_reference_data_fails_in_ci_and_skips_elsewhere(tmp_path, monkeypatch, ci, outcome):
    from tests.conftest import shared

    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("GNS_KAN_TEST_DATA", str(tmp_path / "missing"))
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="no reference data") as raised:
        shared.__wrapped__()
    assert raised.type is outcome


def test_no_tensorboard_that_needs_pkg_resources_is_allowed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = {required.name: required.specifier for required in map(Requirement, project["dependencies"])}
    assert list(versions["tensorboard"].filter(["2.18.0", "2.19.0", "2.20.0", "2.22.0"])) == ["2.22.0"]
