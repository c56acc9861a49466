import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gns_kan.data.dataset import write_dataset
from gns_kan.export.torchscript import export_torchscript
from gns_kan.rollout import rollout
from tests import helpers
from tests.helpers import first_frames

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"


@pytest.fixture(scope="module", params=[(1, 2, 0), (0, 3, 2)], ids=["kan-2d", "mlp-3d-periodic-material"])
def exported(request, tmp_path_factory):
    use_kan, dim, features = request.param
    metadata = helpers.metadata(dim, radius=0.04, periodic=[False, False, True][:dim])
    simulator = helpers.simulator(metadata, {"material_features": features}, use_kan=use_kan)
    path = tmp_path_factory.mktemp("export") / "simulator.pt"
    export_torchscript(simulator, path)
    return simulator, path


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not (shutil.which("cmake") and shutil.which("c++")):
        pytest.skip("needs CMake and a C++ compiler")
    build = tmp_path_factory.mktemp("build")
    subprocess.run(
        ["cmake", "-S", EXAMPLE, "-B", build, f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)
    return build / "step"


def test_one_file_steps_any_number_of_particles(exported, device):
    simulator, path = exported
    loaded = torch.jit.load(path, map_location=device)
    for count in (1, 7, 5000):
        scene = first_frames(
            helpers.trajectory(count, simulator.dim, kinematic=count // 7, features=simulator.material_features)
        )
        with torch.no_grad():
            actual = loaded(*(each.to(device) for each in scene)).cpu()
            torch.testing.assert_close(actual, simulator(*scene), rtol=0, atol=3e-7)


def test_only_built_in_operators(exported):
    assert {name.split("::")[0] for name in torch.jit.export_opnames(torch.jit.load(exported[1]))} <= {"aten", "prim"}


def test_the_cpp_program_matches_python(exported, program, tmp_path):
    simulator, path = exported
    scene = helpers.trajectory(800, simulator.dim, kinematic=20, features=simulator.material_features)
    write_dataset(tmp_path / "data", {"test": [scene]}, simulator.calibration.metadata)
    subprocess.run([sys.executable, EXAMPLE / "write_scene.py", tmp_path / "data", tmp_path / "scene.txt"], check=True)
    output = subprocess.check_output([program, path, tmp_path / "scene.txt", "10"], text=True)
    positions, types, material = first_frames(scene)
    expected = rollout(simulator, positions.double(), types, 10, material)[-1]
    np.testing.assert_allclose(np.loadtxt(io.StringIO(output)), expected, rtol=0, atol=1e-6)

    (tmp_path / "scene.txt").write_text("6 0.1 0.2\n")
    refused = subprocess.run([program, path, tmp_path / "scene.txt", "10"], capture_output=True, text=True)
    assert refused.returncode == 1
    assert "scene.txt, line 1: expected" in refused.stderr
