import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from gns_kan.runtime.process import tune_process

tune_process()
import torch  # noqa: E402

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    logging.getLogger("gns_kan").handlers = []  # a command's, from an earlier test


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="session")
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data, which is not part of the project."""
    folder = Path(os.environ.get("GNS_KAN_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        leave_out = pytest.fail if os.environ.get("CI") else pytest.skip
        leave_out(f"no reference data in {folder}; set GNS_KAN_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def sand(tmp_path_factory):
    """A tiny generated dataset."""
    from gns_kan.mpm.generation import generate

    folder = tmp_path_factory.mktemp("data") / "sand"
    generate(folder, train=4, valid=1, test=2, frames=24, cells=12, dt=0.01)
    return folder
