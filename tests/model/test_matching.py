"""Every use of a model is held against what it was trained on."""

import json
import math
import shutil

import h5py
import numpy as np
import pytest
import torch

import gns_kan
from gns_kan.commands import main
from gns_kan.rollout import load_scene, rollout, rollout_scene
from tests.helpers import first_frames
from tests.model.scenes import SPACING, block, blocks, predicted, trained
from tests.train.runs import flags

NAMES = {"material_names": ["mu", "r"]}
COLUMN = "materials: {sand: {friction_angle: 30}}\nbodies: {column: {box: {x: [0, 0.1], y: [0, 0.1]}}}\n"


def mu_and_r(random):
    return np.column_stack([np.full(64, random.uniform(0.2, 0.8)), random.uniform(0.0025, 0.0045, 64)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matching")
    return trained(blocks(folder / "data", NAMES, material=mu_and_r), folder / "run")


@pytest.fixture
def refusal(capsys, tmp_path):
    def run(command, model, *more):
        output = "--output_file" if command == "export" else "--output_path"
        assert main([command, f"--model_file={model}", f"{output}={tmp_path / 'out'}", *more]) == 1
        assert not (tmp_path / "out").exists() or not list((tmp_path / "out").iterdir())
        [line] = capsys.readouterr().err.splitlines()
        return line

    return run


TILTED = (9.81 * math.sin(math.radians(20)), -9.81 * math.cos(math.radians(20)))


@pytest.mark.parametrize(
    ("gravity", "shown"),
    [((0, -1.62), "(0, -1.62)"), (TILTED, "(3.36, -9.22)"), ((-9.81, 0), "(-9.81, 0)"), ((0, 0), "(0, 0)")],
)
@pytest.mark.parametrize("stated", ["truly", None, [0, -9.81]], ids=["stated", "unstated", "copied"])
def test_other_gravity_is_refused(model, refusal, tmp_path, gravity, shown, stated):
    metadata = NAMES if stated == "truly" else NAMES | {"gravity": stated}
    data = blocks(tmp_path / "data", metadata, gravity=gravity, material=mu_and_r)
    line = refusal("rollout", model, f"--data_path={data}")
    assert f"{shown}, and the model's is (0, -9.81)" in line


@pytest.mark.parametrize("command", [["evaluate"], ["invert", "--vary=mu=0.3:0.7"], ["export"]], ids=lambda c: c[0])
def test_every_command_makes_the_same_check(model, refusal, tmp_path, command):
    data = blocks(tmp_path / "data", NAMES, gravity=(0, -1.62), material=mu_and_r)
    assert "gravity is (0, -1.62)" in refusal(command[0], model, f"--data_path={data}", *command[1:])


def test_features_are_matched_by_name(model, refusal, tmp_path):
    expected = predicted(model, blocks(tmp_path / "same", NAMES, material=mu_and_r), tmp_path / "a")
    swapped = blocks(tmp_path / "swapped", {"material_names": ["r", "mu"]}, material=lambda r: mu_and_r(r)[:, ::-1])
    np.testing.assert_array_equal(predicted(model, swapped, tmp_path / "b"), expected)
    for index, names in enumerate([["mu", "radius"], None]):
        other = blocks(tmp_path / f"other{index}", {"material_names": names}, material=mu_and_r)
        assert "the model expects 2, ['mu', 'r']" in refusal("rollout", model, f"--data_path={other}")

    positions, types, material = first_frames(block(20, material=mu_and_r))
    named = {"r": material[:, 1], "mu": material[0, 0]}
    np.testing.assert_allclose(rollout(gns_kan.load(model), positions, types, 10, named), expected, rtol=0, atol=1e-9)
    with pytest.raises(ValueError, match=r"\['mu', 'radius'\], and the model expects \['mu', 'r'\]"):
        rollout(gns_kan.load(model), positions, types, 10, {"mu": 0.5, "radius": 0.003})


def test_fine_tuning_matches_features_by_name_and_refuses_another_spacing(model, tmp_path, capsys):
    swapped = blocks(tmp_path / "swapped", {"material_names": ["r", "mu"]}, material=lambda r: mu_and_r(r)[:, ::-1])
    same = blocks(tmp_path / "same", NAMES, material=mu_and_r)
    tuned = [trained(data, data / "run", f"--init_from={model}") for data in (swapped, same)]
    torch.testing.assert_close(*(gns_kan.load(file).state_dict() for file in tuned), rtol=0, atol=0)
    fine = blocks(tmp_path / "fine", NAMES, material=mu_and_r, spacing=SPACING / 2)
    assert main(["train", *flags(fine, tmp_path / "run", "--use_kan=0", "--ntraining_steps=1", f"--init_from={model}")])
    assert "the particle spacing is 0.01" in capsys.readouterr().err


@pytest.mark.parametrize("factor", [0.5, 2])
def test_another_spacing_is_refused_in_data_and_from_python(model, refusal, tmp_path, factor):
    data = blocks(tmp_path / "data", NAMES, material=mu_and_r, spacing=factor * SPACING)
    assert "and the model's is 0.02" in refusal("evaluate", model, f"--data_path={data}")
    positions, types, material = first_frames(block(0, material=mu_and_r, spacing=factor * SPACING))
    with pytest.raises(ValueError, match="the particle spacing is"):
        rollout(gns_kan.load(model), positions, types, 1, material)


@pytest.mark.parametrize("state", ["spray", "layer"])
def test_a_spray_or_a_thin_layer_is_not_taken_for_another_spacing(model, state):
    layer = np.column_stack([0.3 + SPACING * np.arange(64), np.ones(64)])
    points = layer if state == "layer" else np.random.default_rng(0).uniform(0.5, 1.5, (64, 2))
    frames = rollout(gns_kan.load(model), np.repeat(points[:, None], 6, 1), [6] * 64, 1, {"mu": 0.5, "r": 0.003})
    assert frames.shape == (1, 64, 2)


@pytest.mark.parametrize("spacing", ["0.006", "1"])
@pytest.mark.parametrize(
    "command",
    [
        ["rollout"],
        ["ensemble", "--vary=sand.friction_angle=25:35"],
        ["invert", "--vary=sand.friction_angle=25:35", "--runout=1"],
    ],
    ids=lambda command: command[0],
)
def test_a_scene_at_another_spacing_is_refused(refusal, tmp_path, command, spacing):
    (tmp_path / "scene.yaml").write_text(f"{COLUMN}spacing: {spacing}")
    line = refusal(command[0], "pretrained", f"--scene={tmp_path / 'scene.yaml'}", "--steps=2", *command[1:])
    assert (
        f"scene.yaml, line 3: spacing: the particle spacing is {spacing}, and the model's is 0.00773 to 0.00785" in line
    )


def test_a_scene_that_was_loaded_for_another_model_is_refused(model, tmp_path):
    (tmp_path / "scene.yaml").write_text(COLUMN)
    with pytest.raises(ValueError, match=r"scene.yaml: dt is 0.0025, and the model was trained on frames 0.01 apart"):
        rollout_scene(gns_kan.load(model), load_scene(tmp_path / "scene.yaml", gns_kan.load("pretrained")), 1)


@pytest.mark.parametrize(
    ("metadata", "changes", "cause"),
    [
        ({}, {"kind": 5}, "has particles of type 5, and the model knows only [6]"),
        ({}, {"kind": [3] + [6] * 63}, "has obstacles (kinematic particles), and training had none"),
        ({}, {"mass": lambda random: np.repeat([1, 3], 32)}, "largest mass is 3 times its smallest"),
        (
            {},
            {"material": lambda random: mu_and_r(random) * [1, 1000]},
            "and in training 0.0025 to 0.0045; check its unit",
        ),
        ({"dt": 0.02}, {}, "dt is 0.02, and the model was trained on frames 0.01 apart"),
        ({"periodic_boundary_conditions": [True, False]}, {}, "periodic axes are [True, False]"),
        ({"material_names": None}, {"material": None}, "material_property has 0 features"),
    ],
)
def test_what_else_differs_is_refused(model, refusal, tmp_path, metadata, changes, cause):
    data = blocks(tmp_path / "data", NAMES | metadata, **{"material": mu_and_r} | changes)
    assert cause in refusal("rollout", model, f"--data_path={data}")


def test_a_bare_step_and_an_export_refuse_a_type_that_training_lacked(model, tmp_path):
    assert main(["export", f"--model_file={model}", f"--output_file={tmp_path / 'export.pt'}"]) == 0
    exported = torch.jit.load(tmp_path / "export.pt")
    positions, types, material = first_frames(block(0, material=mu_and_r))
    for step in (gns_kan.load(model), exported):
        with pytest.raises((ValueError, torch.jit.Error), match="that training had: 6"):
            step(positions, types - 1, material)
    assert exported.gravity == [0, -9.81]


def test_types_are_matched_by_their_names_in_the_source(tmp_path):
    kinds = np.repeat([1, 2], 32)
    data = blocks(tmp_path / "data", {"type_names": {"glass": 1, "steel": 2}}, kind=kinds)
    other = blocks(tmp_path / "other", {"type_names": {"glass": 2, "steel": 1}}, kind=3 - kinds)
    model = trained(data, tmp_path / "run")
    np.testing.assert_array_equal(predicted(model, other, tmp_path / "a"), predicted(model, data, tmp_path / "b"))


def test_a_feature_that_never_varied_must_keep_its_value(refusal, tmp_path):
    model = trained(blocks(tmp_path / "data", material=lambda random: 0.5), tmp_path / "run")
    other = blocks(tmp_path / "other", material=lambda random: 0.7)
    assert "is 0.7, and in training it was always 0.5" in refusal("rollout", model, f"--data_path={other}")


def test_the_unit_of_a_feature_changes_nothing(tmp_path):
    rollouts = []
    for name, unit in {"plain": 1, "modulus": 2e6, "radius": 4e-3}.items():
        data = blocks(tmp_path / name, material=lambda random, unit=unit: unit * random.uniform(0.6, 1.1, 64))
        rollouts.append(predicted(trained(data, data / "run", steps=3), data, data / "out"))
    np.testing.assert_allclose(rollouts[1:], [rollouts[0]] * 2, rtol=0, atol=1e-7)


def test_a_points_file_gives_each_grain_its_features(model, tmp_path):
    grains = block(0, material=mu_and_r)
    table = np.column_stack([grains.material[:, 1], grains.positions[0]])
    np.savetxt(tmp_path / "grains.csv", table, delimiter=",", header="R,x,y", comments="")
    simulator = gns_kan.load(model)
    for radius in (", r: 0.003", ""):
        text = f"materials: {{sand: {{mu: 0.4{radius}}}}}\nbodies: {{heap: {{points: grains.csv}}}}"
        (tmp_path / "scene.yaml").write_text(text)
        command = ["rollout", f"--model_file={model}", f"--scene={tmp_path / 'scene.yaml'}", "--steps=1"]
        assert main([*command, f"--output_path={tmp_path}", "--overwrite"]) == 0
        with h5py.File(tmp_path / "scene.h5") as file:
            np.testing.assert_allclose(file["material_property"], np.column_stack([[0.4] * 64, table[:, 0]]))
    with pytest.raises(ValueError, match=r"its file gives each point's r, so sand\.r cannot be varied"):
        rollout_scene(simulator, load_scene(tmp_path / "scene.yaml", simulator), 1, {"sand.r": 0.003})


def test_a_points_file_gives_a_feature_that_is_named_mass(tmp_path):
    def masses(random):
        return random.uniform(1, 2, 64)

    model = trained(blocks(tmp_path / "data", {"material_names": ["mass"]}, material=masses), tmp_path / "run")
    grains = block(0, material=masses)
    table = np.column_stack([grains.positions[0], grains.material])
    np.savetxt(tmp_path / "grains.csv", table, delimiter=",", header="x,y,mass", comments="")
    (tmp_path / "scene.yaml").write_text("materials: {sand: {mass: 1.5}}\nbodies: {heap: {points: grains.csv}}")
    command = ["rollout", f"--model_file={model}", f"--scene={tmp_path / 'scene.yaml'}", "--steps=1"]
    assert main([*command, f"--output_path={tmp_path}"]) == 0
    with h5py.File(tmp_path / "scene.h5") as file:
        np.testing.assert_allclose(file["material_property"], table[:, 2])


def test_a_points_file_gives_friction_angles_in_degrees(tmp_path):
    points = np.indices((6, 6)).reshape(2, -1).T / 128 + 0.1
    angles = np.linspace(25, 40, 36)
    np.savetxt(tmp_path / "grains.csv", np.column_stack([points, angles]), header="x y friction_angle", comments="")
    (tmp_path / "scene.yaml").write_text("bodies: {heap: {points: grains.csv}}")
    command = ["rollout", "--model_file=pretrained", f"--scene={tmp_path / 'scene.yaml'}", "--steps=1"]
    assert main([*command, f"--output_path={tmp_path}"]) == 0
    with h5py.File(tmp_path / "scene.h5") as file:
        np.testing.assert_allclose(file["material_property"], np.tan(np.radians(angles)), rtol=1e-6)


def test_the_file_that_is_named_is_loaded_and_said(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    shutil.copy(model, "model-200.pt")
    shutil.copy(gns_kan.model.folder.PACKAGED["pretrained"], "models/model-200.pt")
    for name, features in {"./model-200.pt": 2, "model-200.pt": 1}.items():
        assert main(["export", f"--model_file={name}", "--overwrite"]) == 0
        assert torch.jit.load("simulator.pt").material_features == features
    assert main(["rollout", "--model_file=./model-200.pt", f"--data_path={model.parents[1] / 'data'}"]) == 0
    said = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Model:")]
    assert said == ["Model: model-200.pt", "Model: models/model-200.pt", "Model: model-200.pt"]


@pytest.mark.parametrize(
    ("last_error", "given", "told"), [(3.0, [], True), (1.1, [], False), (3.0, ["--model_file=latest"], False)]
)
def test_a_clearly_better_checkpoint_is_pointed_out(model, tmp_path, capsys, last_error, given, told):
    for step in (1, 2):
        shutil.copy(model, tmp_path / f"model-{step}.pt")
    (tmp_path / "validation.json").write_text(json.dumps({"format_version": 1, "rollout_mse": {1: 1.0, 2: last_error}}))
    assert main(["export", f"--model_path={tmp_path}", f"--output_file={tmp_path / 'export.pt'}", *given]) == 0
    assert ("step 1 did clearly better than step 2" in capsys.readouterr().out) == told


def test_a_rollout_of_a_billion_steps_or_a_scene_in_centimetres_is_refused_with_its_size(refusal, tmp_path):
    (tmp_path / "scene.yaml").write_text(COLUMN)
    scene = f"--scene={tmp_path / 'scene.yaml'}"
    assert "1,000,000,000 steps of 169 particles would be 2,704 GB" in refusal(
        "rollout", "pretrained", scene, "--steps=1e9"
    )
    (tmp_path / "scene.yaml").write_text(COLUMN.replace("0.1]", "10]") + "bounds: {x: [0, 80], y: [0, 40]}")
    assert "it is 10 high, with room for 1,6" in refusal("rollout", "pretrained", scene, "--steps=200")
