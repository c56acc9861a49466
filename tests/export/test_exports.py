import copy
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import gns_kan
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.fields import Field
from gns_kan.data.state import new_state
from gns_kan.export import aoti, torchscript
from gns_kan.export.description import format_version
from gns_kan.export.writing import export
from gns_kan.model.grains import Grains
from gns_kan.model.networks import build_simulator
from gns_kan.model.settings import GRID_GRAPH, PLAIN_GNS
from gns_kan.rollout import rollout, rollout_fields
from gns_kan.runtime.errors import InputError
from tests import helpers
from tests.export.interface import begin, opened, stepped
from tests.helpers import first_frames

EXAMPLES = Path(__file__).parents[2] / "examples" / "cpp"
STORED = Path(__file__).parents[1] / "stored"
"""Never rewrite these files. The exports there lack only TorchScript's copies of the source code."""
GRID = GRID_GRAPH | {"frames_per_step": 4, "levels": 2}
MODELS = {
    "plain-kan-2d-material": (
        2,
        1,
        [False, False],
        PLAIN_GNS | {"blocks": 1, "kan_hidden_layers": 0, "static_friction": True},
    ),
    "kan-3d-periodic": (3, 0, [True, False, True], {}),
    "mlp-3d-periodic-material": (3, 2, [False, False, True], {"use_kan": 0}),
    "grains-2d-periodic": (2, 1, [True, False], {"use_kan": 0, "blocks": 1, "coarse_blocks": 0}),
    "mlp-2d": (2, 0, [False, False], {"use_kan": 0}),
    "grid-mlp-3d-periodic-material": (3, 2, [True, False, False], GRID | {"use_kan": 0}),
    "grid-kan-2d": (2, 0, [False, False], GRID),
}
FIELDS = [Field("pressure", "predicted", 1, [500.0], [200.0]), Field("stress", "predicted", 4, [0, 1, 2, 3], [2.0] * 4)]
WITH_FIELDS = "mlp-3d-periodic-material", "grid-mlp-3d-periodic-material"
QUICK_AOTI = "plain-kan-2d-material", "grid-mlp-3d-periodic-material"
CASES = [
    pytest.param(
        (name, kind), id=f"{name}-{kind}", marks=[pytest.mark.slow] * (kind == "aoti" and name not in QUICK_AOTI)
    )
    for kind in ("torchscript", "aoti")
    for name in MODELS
]


@pytest.fixture(scope="module", params=CASES)
def exported(request, tmp_path_factory):
    return exported_once(*request.param, tmp_path_factory.getbasetemp())


@cache  # pytest would make the fixture anew for each device
def exported_once(name, kind, base):
    folder = base / name
    if kind == "aoti" and not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    dim, features, periodic, architecture = MODELS[name]
    torch.manual_seed(0)
    metadata = helpers.metadata(dim, radius=0.04, periodic=periodic, acc_std=[2e-4] * dim)
    calibration = {"material_features": features, "predicted_fields": FIELDS if name in WITH_FIELDS else []}
    if architecture.get("static_friction"):
        calibration |= {"gravity": [0.0, -1e-3], "known_gravity": True}
    if name.startswith("grains"):  # the scenes' features are up to 1, so this makes grains up to 0.02 across
        calibration["grains"] = Grains(column=0, deepest_overlap=0.99, wall_clearance=0.01)
        calibration |= {"extent": helpers.extent(material=[[0, 1]]), "wall_limit": True}
    simulator = helpers.simulator(metadata, calibration, **architecture)
    if architecture.get("static_friction"):  # contacts then bear enough weight for it to act
        simulator.decoder.function.layers[-1].base_weight.data[1] += 1
    if name.startswith("grains"):  # a jammed cloud magnifies the rounding of the forces, so those are made weak
        for parameter in simulator.decoder.parameters():
            parameter.data *= 0.1
    export(simulator, folder / kind, kind)
    return simulator, folder / kind


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    export(gns_kan.load("pretrained"), path := tmp_path_factory.mktemp("export") / "simulator.pt")
    return path


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    if not (shutil.which("cmake") and shutil.which("c++")):
        pytest.skip("needs CMake and a C++ compiler")
    folder = tmp_path_factory.mktemp("build")
    prefix = subprocess.check_output([sys.executable, "-m", "gns_kan", "cmake"], text=True).strip()
    subprocess.run(["cmake", "-S", Path(__file__).parent, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}"], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder


def scene_for(simulator, count):
    return helpers.trajectory(count, simulator.dim, 16, kinematic=count // 7, features=simulator.material_features)


def takes_pairs(simulator, path):
    return simulator.architecture.network == "radius_graph" and path.name != "aoti"


def points(path, array="velocity"):
    vtk = pytest.importorskip("vtkmodules.vtkIOLegacy")
    from vtkmodules.util.numpy_support import vtk_to_numpy

    reader = vtk.vtkPolyDataReader()
    reader.SetFileName(str(path))
    reader.Update()
    data = reader.GetOutput()
    return vtk_to_numpy(data.GetPoints().GetData()), vtk_to_numpy(data.GetPointData().GetArray(array))


def test_one_file_steps_any_number_of_particles(exported, device):
    simulator, path = exported
    on_device = copy.deepcopy(simulator).to(device)
    if path.name == "aoti" and device.type == "cuda":
        export(on_device, path := path.with_name("cuda") / "aoti", "aoti")
    loaded = (aoti if path.name == "aoti" else torchscript).read(path, on_device)
    for count in (1, 7, 5000):
        positions, types, material = first_frames(scene_for(simulator, count))
        scene = positions.double(), types, material.double()
        state = on_device.step_inputs(new_state(device, *scene))
        with torch.no_grad():
            actual = loaded(state, on_device.features.bounds)["positions"].cpu()
        expected = rollout(simulator, *scene[:2], simulator.frames_per_step, scene[2])
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-8 * simulator.frames_per_step**2)


def test_only_built_in_operators(exported):
    if exported[1].name == "aoti":
        with zipfile.ZipFile(exported[1]) as archive:
            code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith((".cpp", ".json")))
        assert (b"aoti_torch_cpu_" in code, b"gns_kan::" in code, b"PyObject" in code) == (True, False, False)
    else:
        names = torch.jit.export_opnames(torch.jit.load(exported[1]))
        assert {name.split("::")[0] for name in names} <= {"aten", "prim"}


def test_the_rollout_program_matches_python(exported, build, tmp_path):
    simulator, path = exported
    scene, text = scene_for(simulator, 800), tmp_path / "scene.txt"
    np.savetxt(text, np.column_stack([scene.particle_types, scene.material, *scene.positions[:6]]), "%.17g")
    subprocess.run([build / "examples" / "rollout", path, text, "10", tmp_path / "frames"], check=True)
    positions, types, material = first_frames(scene)
    fields = rollout_fields(simulator, positions.double(), types, 10, material)
    expected = fields.pop("positions")
    for name, values in fields.items():
        written = points(tmp_path / "frames" / "frame_10.vtk", name)[1]
        np.testing.assert_allclose(written.reshape(800, -1), values[-1], rtol=1e-4, atol=1e-4)
    actual, velocities = (each[:, : simulator.dim] for each in points(tmp_path / "frames" / "frame_10.vtk"))
    np.testing.assert_allclose(actual, expected[-1], rtol=0, atol=1e-6)
    np.testing.assert_allclose(velocities * 0.01, (expected[-1] - expected[-2] + 0.5) % 1 - 0.5, rtol=0, atol=1e-6)


def test_other_bounds_a_prescribed_path_and_the_solver_s_own_pairs(exported, build):
    simulator, path = exported
    scene, bounds = scene_for(simulator, 300), np.array([[0.05, 0.95]] * simulator.dim)
    positions, types, material = first_frames(scene)
    expected = rollout(simulator, positions.double(), types, 10, material, bounds, scene.positions[6:]).numpy()
    x = scene.positions[5].astype("f8")
    with opened(build, path) as call:
        call("set_bounds", bounds)
        begin(call, scene)
        for step, prescribed in enumerate(scene.positions[6:].astype("f8")):
            if step % 2 and takes_pairs(*exported):
                pairs = KDTree((x - 0.05) % 0.9, boxsize=0.9).query_pairs(0.07, output_type="ndarray")
                call("step_on_pairs", len(pairs), pairs, x, prescribed)
            else:
                call("step", x, prescribed)
        np.testing.assert_allclose(x, expected[-1], rtol=0, atol=1e-6)
        cause = r"finds its own neighbours|: .*particle numbers from 0 to 299$"
        if simulator.architecture.network == "grid_graph":
            cause = "passes no messages between pairs of particles; call step$"
        with pytest.raises(RuntimeError, match=cause):
            call("step_on_pairs", 1, np.array([0, 300]), x, None)


@pytest.mark.parametrize("change", ["bounds", "positions"])
def test_a_solver_s_change_acts_from_the_next_frame_on(exported, build, change):
    """For a grid graph, it comes in the middle of the network's second run."""
    simulator, path = exported
    scene = scene_for(simulator, 100)
    bounds = simulator.features.bounds.numpy().copy()
    with opened(build, path) as call:
        begin(call, scene)
        history = stepped(call, scene, 6)
        if change == "bounds":
            bounds[1] = 0.08, 0.92
            call("set_bounds", bounds)
        else:
            history[3:, ::2] += 0.01
            for frame in history:
                call("push", frame)
        expected = rollout(simulator, history.swapaxes(0, 1), scene.particle_types, 6, scene.material, bounds)
        np.testing.assert_allclose(stepped(call, scene, 6), expected, rtol=0, atol=1e-6)


def test_the_predicted_fields_after_a_step(exported, build):
    simulator, path = exported
    scene = scene_for(simulator, 300)
    positions, types, material = first_frames(scene)
    expected = rollout_fields(simulator, positions.double(), types, 2, material)
    x = np.empty((300, simulator.dim))
    width = np.ones(1, "i4")
    with opened(build, path) as call:
        begin(call, scene)
        for step in range(2):
            if step and takes_pairs(*exported):
                pairs = np.transpose(np.triu_indices(300, 1))
                call("step_on_pairs", len(pairs), pairs, x, None)
            else:
                call("step", x, None)
            for field in simulator.predicted_fields:
                call("field_width", field.name, width)
                call("field", field.name, values := np.empty((300, width[0])))
                np.testing.assert_allclose(values, expected[field.name][step], rtol=1e-4, atol=1e-4)
        call("field_width", "heat", width)
        assert width[0] == 0
        known = "pressure, stress" if simulator.predicted_fields else "none"
        with pytest.raises(RuntimeError, match=f"predicts no field heat; its fields are: {known}$"):
            call("field", "heat", x)
        call("push", x)
        with pytest.raises(RuntimeError, match=r"pressure is known only after a step|predicts no field"):
            call("field", "pressure", x)


def test_a_stored_export_of_version_1(build):
    simulator = gns_kan.load(STORED / "v2-fields" / "model-30.pt")
    scene = Dataset(STORED / "v2-fields" / "sand").split("test")[0]
    positions, types, _ = first_frames(scene)
    expected = rollout_fields(simulator, positions.double(), types, 5)
    with opened(build, STORED / "exports" / "v1.pt") as call:
        begin(call, scene)
        np.testing.assert_allclose(stepped(call, scene, 5), expected["positions"], rtol=0, atol=1e-6)
        call("field", "pressure", pressure := np.empty((len(types), 1)))
    np.testing.assert_allclose(pressure, expected["pressure"][-1], rtol=1e-4, atol=1e-2)


def test_a_stored_export_of_version_2_between_the_runs_of_its_network(build):
    """It is `Ballistic` of test_networks.py, whose acceleration grows by a half with each run of three frames."""
    scene = helpers.trajectory(4, kinematic=1)
    scene.positions[:] = 0.5
    accelerations = np.hypot(2e-3, 1e-3) * (1 + 0.5 * (np.arange(8) // 3))
    with opened(build, STORED / "exports" / "v2.pt") as call:
        begin(call, scene)
        first = stepped(call, scene, 4)
        call("set_bounds", np.array([0.0, 1, 0, 1]))  # as they were
        with pytest.raises(RuntimeError, match="prescribed: value 0 is not finite"):
            stepped(call, scene, 1, np.full((1, 4, 2), np.inf))
        frames = np.concatenate([first, stepped(call, scene, 4)])
        np.testing.assert_allclose(frames[:, 1, 0], 0.5 + accelerations.cumsum().cumsum())

        begin(call, scene)
        np.testing.assert_array_equal(stepped(call, scene, 4), first)
        stepped(call, scene, 1, np.full((1, 4, 2), 0.51))
        np.testing.assert_allclose(stepped(call, scene, 4)[:, 0, 0], [0.52, 0.53, 0.54, 0.55])


def test_the_examples_in_c_and_fortran_print_the_pressure(build, tmp_path):
    plain = helpers.scene_simulator()
    simulator = build_simulator(plain.architecture, replace(plain.calibration, predicted_fields=FIELDS[:1]))
    export(simulator, tmp_path / "simulator.pt")
    column = (np.indices([24, 12]).reshape(2, -1).T[:, ::-1] + 0.5) * 0.02
    fields = rollout_fields(simulator, column[:, None].repeat(6, 1), np.full(288, 6), 100, np.full(288, 0.6))
    mean = fields["pressure"][-1].mean().item()
    for program in [build / "examples" / "column_c", *(build / "examples").glob("column_fortran")]:
        line = subprocess.check_output([program, tmp_path / "simulator.pt"], text=True).splitlines()[0]
        assert float(line.removeprefix("The mean pressure is")) == pytest.approx(mean, rel=2e-3)


def test_the_file_describes_itself(pretrained):
    loaded = torch.jit.load(pretrained)
    assert (loaded.format_version, loaded.dim, loaded.history, loaded.radius, loaded.dt) == (1, 2, 3, 0.015, 0.0025)
    assert (loaded.bounds, loaded.particle_types) == ([0, 0.5, 0, 0.5], [3, 6])
    assert loaded.material_names == ["tan_friction_angle"]


def test_bad_input_names_the_cause_and_changes_nothing(pretrained, build):
    scene, x = helpers.trajectory(5, features=1), np.zeros((5, 2))
    with opened(build, pretrained) as call:
        for arguments, cause in [
            (("push", x), "call set_particles first"),
            (("set_particles", 0, None, None), "there are no particles"),
            (("set_particles", 1, np.array([9], "i4"), x), "types must be 0 to 8, got 9"),
            (("set_particles", 2, np.zeros(2, "i4"), None), "material: expected 2 values, got 0"),
            (("set_particles", 1, np.array([5], "i4"), x), "no particle in training had type 5"),
            (("set_bounds", np.array([1.0, 0, 0, 1])), "lower, then the upper"),
            (("step", x, None), "needs 3 frames, and 0 were pushed"),
            (("step", None, None), "null pointer"),
        ]:
            with pytest.raises(RuntimeError, match=cause):
                call(*arguments)
        begin(call, scene)
        with pytest.raises(RuntimeError, match=r"simulator\.pt: positions: value 1 is not finite"):
            call("push", x + np.array([0, np.nan]))
        call("velocities", x)
    np.testing.assert_allclose(x, np.diff(scene.positions[4:6].astype("f8"), axis=0)[0] / 0.0025)


def test_files_that_cannot_be_loaded(exported, build, tmp_path):
    def edited(old, new):
        with zipfile.ZipFile(exported[1]) as source, zipfile.ZipFile(path := tmp_path / new.split()[0], "w") as copy:
            for name in source.namelist():
                content = source.read(name)
                copy.writestr(name, content.replace(old.encode(), new.encode()) if "gns_kan.txt" in name else content)
        return path

    (tmp_path / "cut").write_bytes(exported[1].read_bytes()[:-200])
    (tmp_path / "empty").touch()
    causes = {
        tmp_path / "cut": "is cut short",
        tmp_path / "empty": "is cut short",
        tmp_path / "absent": "no such file",
        Path(gns_kan.__file__).parent / "model" / "pretrained-sand.pt": "is no export",
        edited(f"format_version {format_version(exported[0])}", "format_version 3"): "format version 3 needs a newer",
    }
    causes[edited("field_names", "field_names heat")] = "is damaged: its field_widths do not fit"
    if exported[1].name == "aoti":
        causes[edited("torch_version 2", "torch_version 3")] = "was compiled by torch 3.* newer than this libtorch"
        causes[edited("cpu_capability ", "cpu_capability X")] = "was compiled for X.*this processor has"
    for path, cause in causes.items():
        with pytest.raises(RuntimeError, match=f"{path.name}: {cause}"), opened(build, path):
            pass


def test_an_export_that_differs_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(torchscript, "read", lambda *_: lambda state, _: {"positions": state["positions"][None, :, -1]})
    with pytest.raises(InputError, match="is not written"):
        export(helpers.simulator(), tmp_path / "simulator.pt")
    assert not list(tmp_path.iterdir())


def test_the_other_examples(pretrained, build, tmp_path):
    programs, simulator = build / "examples", gns_kan.load("pretrained")
    column = (np.indices([24, 12]).reshape(2, -1).T[:, ::-1] + 0.5) / 128
    end = rollout(simulator, column[:, None].repeat(6, 1), np.full(288, 6), 100, np.full(288, 0.6))[-1]
    for program in [programs / "column_c", *programs.glob("column_fortran")]:
        middle = float(subprocess.check_output([program, pretrained], text=True).split()[-1])
        assert middle == pytest.approx(end[:, 0].mean().item(), abs=2e-4)

    subprocess.run([programs / "hybrid", pretrained, tmp_path / "hybrid"], check=True)
    frames = np.stack([points(tmp_path / "hybrid" / f"frame_{k}.vtk")[0][:, :2] for k in range(240)])
    expected = rollout(simulator, frames[14:20].swapaxes(0, 1), np.full(256, 6), 10, np.full(256, 0.6))
    np.testing.assert_allclose(frames[20:30], expected, rtol=0, atol=1e-6)
    assert np.abs(frames[220:] - frames[219]).mean() < 1 / 128  # the solver takes the deposit as it lies

    write_dataset(tmp_path / "data", {"test": [helpers.trajectory(9, features=1)]}, helpers.metadata())
    subprocess.run([sys.executable, EXAMPLES / "write_scene.py", tmp_path / "data", tmp_path / "scene.txt"], check=True)
    command = [programs / "rollout", pretrained, tmp_path / "scene.txt", "1", tmp_path / "frames"]
    assert subprocess.run(command).returncode == 0
    (tmp_path / "scene.txt").write_text("6 0.1 0.2\n")
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, "scene.txt, line 1: expected" in refused.stderr) == (1, True)
