"""Predicted fields in rollout files, in series for ParaView and in reports."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import gns_kan
from gns_kan.commands import main
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.fields import Field
from gns_kan.evaluation.metrics import evaluate
from gns_kan.model import checkpoint
from gns_kan.model.networks import build_simulator
from gns_kan.rollout import rollout_fields
from gns_kan.rollout.files import read_rollout
from gns_kan.runtime.errors import InputError
from gns_kan.train import training_samples
from tests import helpers

FIELDS = [Field("pressure", "predicted", 1, [500.0], [200.0]), Field("stress", "predicted", 4, [0, 1, 2, 3], [2.0] * 4)]
SIMULATOR = ["--model_file=./model.pt", "--data_path=data"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_fields(scene, offset=0.0, **widths):
    random = np.random.default_rng(len(scene.particle_types))
    shape = scene.positions.shape[:2]
    fields = {name: random.normal(offset, 100, (*shape, width)).astype("f4") for name, width in widths.items()}
    return replace(scene, fields=fields)


def saved(scenes):
    """Write a dataset of the `scenes`, and a model that predicts `FIELDS`."""
    write_dataset(Path("data"), {"test": scenes}, helpers.metadata(), "h5")
    simulator = helpers.simulator(calibration={"predicted_fields": FIELDS}, use_kan=0)
    checkpoint.save(simulator, Path("model.pt"))
    return simulator


def predictions(simulator, scene, first=6, steps=6):
    """From the Python rollout, which starts from the true frames before `first`."""
    history = scene.positions[first - 6 : first].swapaxes(0, 1)
    fields = rollout_fields(simulator, history, scene.particle_types, steps, prescribed=scene.positions[first:])
    return {field.name: fields[field.name].numpy() for field in FIELDS}


@pytest.mark.parametrize("kind", ["h5", "pkl"])
def test_a_file_has_the_predictions_and_the_truth_where_there_is_one(kind, capsys):
    scene = with_fields(helpers.trajectory(kinematic=5), pressure=1, stress=3, heat=1)
    expected = predictions(saved([scene]), scene)
    assert main(["rollout", *SIMULATOR, f"--output_format={kind}"]) == 0
    rollout = read_rollout(Path(f"rollouts/rollout_ex0.{kind}"))
    for name, values in rollout.predicted.fields.items():
        assert np.isnan(values[:6]).all()
        np.testing.assert_allclose(values[6:], expected[name], rtol=1e-5, atol=1e-5)
    assert list(rollout.predicted.fields) == ["pressure", "stress"]
    assert list(rollout.truth.fields) == ["pressure"]  # the true stress has another width, and heat is not predicted
    np.testing.assert_array_equal(rollout.truth.fields["pressure"], scene.fields["pressure"], strict=True)
    assert main(["inspect", f"rollouts/rollout_ex0.{kind}"]) == main(["inspect", "model.pt"]) == 0
    assert capsys.readouterr().out.count("predicts      pressure, stress (4 values)") == 2


def test_damaged_fields_in_a_file_are_named():
    saved([helpers.trajectory()])
    assert main(["rollout", *SIMULATOR]) == main(["rollout", *SIMULATOR, "--output_format=pkl"]) == 0
    with h5py.File("rollouts/rollout_ex0.h5", "r+") as file:
        file["predicted_fields/heat"] = np.zeros((5, 60, 1))
    with pytest.raises(InputError, match=r"predicted_fields: heat has shape \(5, 60, 1\), expected 6 frames"):
        read_rollout(Path("rollouts/rollout_ex0.h5"))
    content = pickle.loads(Path("rollouts/rollout_ex0.pkl").read_bytes())
    for fields, cause in [({'"><a': np.zeros((6, 60))}, "a name is a letter"), ([1], "must hold an array under each")]:
        Path("a.pkl").write_bytes(pickle.dumps(content | {"predicted_fields": fields}))
        with pytest.raises(InputError, match=rf"a\.pkl.*{cause}"):
            read_rollout(Path("a.pkl"))


def point_data(path):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

    reader = vtkXMLUnstructuredGridReader(file_name=path)
    reader.Update()
    data = reader.GetOutput().GetPointData()
    return {data.GetArrayName(k): vtk_to_numpy(data.GetArray(k)) for k in range(data.GetNumberOfArrays())}


def test_a_series_for_paraview_has_the_fields_as_point_data():
    scene = with_fields(helpers.trajectory(), pressure=1, stress=4)
    expected = predictions(saved([scene]), scene)
    assert main(["rollout", *SIMULATOR, "--output_format=vtu"]) == 0
    model = point_data("rollouts/rollout_ex0_vtu/model_000008.vtu")
    np.testing.assert_allclose(model["pressure"], expected["pressure"][2, :, 0], rtol=1e-5)
    np.testing.assert_allclose(model["stress"], expected["stress"][2], atol=1e-5)
    assert np.isnan(point_data("rollouts/rollout_ex0_vtu/model_000005.vtu")["pressure"]).all()
    assert (
        main(
            [
                "convert",
                "rollouts/rollout_ex0_vtu/truth.pvd",
                "--split=test",
                "--output_fields=stress",
                "--output_path=back",
            ]
        )
        == 0
    )
    np.testing.assert_array_equal(Dataset("back").split("test")[0].fields["stress"], scene.fields["stress"])


def save_scene_model():
    plain = helpers.scene_simulator()
    simulator = build_simulator(plain.architecture, replace(plain.calibration, predicted_fields=FIELDS))
    checkpoint.save(simulator, Path("model.pt"))


def test_the_solver_gives_a_scene_its_true_pressure(tmp_path):
    save_scene_model()
    text = """
bodies: {layer: {box: {x: [0, 1], y: [0, 0.2]}}}
obstacles: {lamp: {box: {x: [0.4, 0.5], y: [0.8, 0.9]}}}
solver: {wall_friction: 0, poisson_ratio: 0.4}
"""
    scene = helpers.scene_file(tmp_path, text)
    assert main(["rollout", "--model_file=./model.pt", f"--scene={scene}", "--steps=20", "--solver"]) == 0
    truth = read_rollout(Path("rollouts/scene.h5")).truth
    assert list(truth.fields) == ["pressure"]
    pressure = truth.fields["pressure"][1:]
    assert pressure[:, truth.moving].mean() == pytest.approx(1800 * 9.81 * 0.1 * (1 + 0.4 / 0.6) / 2, rel=0.1)
    assert (~truth.moving).any() and not pressure[:, ~truth.moving].any()


@pytest.mark.parametrize("kind", ["vtu", "pkl"])
def test_particles_that_are_absent_have_no_values(tmp_path, kind):
    save_scene_model()
    scene = helpers.scene_file(tmp_path, "inlets: {tap: {box: {x: [0.4, 0.5], y: [0.8, 0.9]}, velocity: [0, -1.3]}}")
    assert main(["rollout", "--model_file=./model.pt", f"--scene={scene}", "--steps=8", f"--output_format={kind}"]) == 0
    model = read_rollout(Path(f"rollouts/scene.{kind.replace('vtu', 'h5')}")).predicted
    present = ~np.isnan(model.positions[:][..., 0])
    assert not present[1].all()
    np.testing.assert_array_equal(~np.isnan(model.fields["pressure"][1:][..., 0]), present[1:] & present[:-1])
    if kind == "vtu":
        stress = point_data("rollouts/scene_vtu/model_000004.vtu")["stress"]
        np.testing.assert_array_equal(stress, model.fields["stress"][4][present[4]])


def learnable(seed, **names):
    """Each field is an offset plus a multiple of the particle's material feature, and nonsense on kinematic ones."""
    scene = helpers.trajectory(kinematic=10, features=1, seed=seed)
    values = np.where(scene.moving[:, None], scene.material, 1e6).astype("f4")
    fields = {name: np.tile(offset + 300 * values, (12, 1, 1)) for name, offset in names.items()}
    return replace(scene, fields=fields)


def dataset_of(folder, **names):
    scenes = [learnable(seed, **names) for seed in range(5)]
    write_dataset(Path(folder), {"train": scenes[:4], "test": scenes[4:]}, helpers.metadata(acc_std=[7e-3] * 2))
    return folder


TRAINING = helpers.TINY | {"use_kan": 0, "device": "cpu", "validation_interval": 0, "outside_forces": False}


@pytest.mark.parametrize("unroll_steps", [0, 2])
def test_training_learns_a_field_in_its_own_unit(unroll_steps):
    data = dataset_of("data", heat=1e4)
    flags = TRAINING | {"ntraining_steps": 80, "lr_init": 1e-2, "unroll_steps": unroll_steps, "field_weight": 1}
    simulator = gns_kan.Trainer(data, "run", **flags).fit()
    [field] = simulator.predicted_fields
    assert (field.mean[0], field.std[0]) == pytest.approx((1e4 + 150, 300 / 12**0.5), rel=0.1)
    assert gns_kan.evaluate(simulator, data).summary()["heat_rollout_r2"] > 0.9


def test_fine_tuning_keeps_gains_and_drops_fields_by_name():
    first = gns_kan.Trainer(dataset_of("a", heat=0, wear=5), "first", ntraining_steps=2, **TRAINING).fit()
    data = dataset_of("b", age=1, wear=900)
    tuned = gns_kan.Trainer(data, "tuned", init_from=first, ntraining_steps=1, lr_init=1e-12, **TRAINING).fit()
    positions, types, material = helpers.first_frames(learnable(0))
    before, after = (rollout_fields(model, positions, types, 1, material) for model in (first, tuned))
    assert list(after) == ["positions", "age", "wear"]
    np.testing.assert_allclose(after["wear"], before["wear"], rtol=1e-5)
    with pytest.raises(InputError, match="has no field heat of width 1"):
        training_samples(first, Dataset(data))
    more = dataset_of("c", age=1, heat=0, wear=5)  # going on would leave `age` out without a word
    with pytest.raises(InputError, match="different run: the set of output fields was"):
        gns_kan.Trainer(more, "first", ntraining_steps=3, **TRAINING).fit()


def test_r2_and_rmse_are_pooled_over_the_moving_particles_of_the_split(capsys):
    scenes = [
        with_fields(helpers.trajectory(30, kinematic=10), offset=400, pressure=1, stress=4),
        with_fields(helpers.trajectory(50, seed=1), offset=700, pressure=1, stress=4),
        with_fields(helpers.trajectory(4, kinematic=4), pressure=1, stress=4),
    ]
    scenes[0].fields["stress"][..., 2] += 1000  # the components differ in their means
    simulator = saved(scenes)
    assert main(["evaluate", *SIMULATOR, "--input_noise=0"]) == 0
    metrics = json.loads(Path("report/metrics.json").read_text())

    def one_step(scene):
        steps = [predictions(simulator, scene, first, steps=1) for first in range(6, 12)]
        return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}

    for kind, predict in {"one_step": one_step, "rollout": lambda scene: predictions(simulator, scene)}.items():
        predicted = [predict(scene) for scene in scenes]
        for field in FIELDS:
            pairs = [
                np.float64([scene.fields[field.name][6:], own[field.name]])[:, :, scene.moving]
                for scene, own in zip(scenes, predicted, strict=True)
            ]
            true, ours = np.concatenate(pairs, axis=2).reshape(2, -1, field.width)
            mse = np.square(ours - true).mean()
            assert metrics[f"{field.name}_{kind}_rmse"] == pytest.approx(np.sqrt(mse), rel=1e-6)
            assert metrics[f"{field.name}_{kind}_r2"] == pytest.approx(1 - mse / true.var(axis=0).mean(), rel=1e-5)
    assert metrics["trajectories"][0]["pressure_rollout_r2"] != metrics["pressure_rollout_r2"]
    assert f"pressure: R^2 {metrics['pressure_one_step_r2']:.3f} and RMSE" in capsys.readouterr().out
    assert 'alt="Predicted against true stress"' in Path("report/report.html").read_text()


def test_a_field_that_the_truth_lacks_or_that_never_varies_has_no_r2(capsys):
    saved([replace(helpers.trajectory(), fields={"pressure": np.zeros((12, 60, 1), "f4")})])
    assert main(["evaluate", *SIMULATOR, "--input_noise=0"]) == 0
    assert "The data has no true stress (4 values)" in capsys.readouterr().out
    metrics = json.loads(Path("report/metrics.json").read_text())
    assert metrics["pressure_rollout_r2"] is None and metrics["pressure_rollout_rmse"] > 0
    assert "stress_rollout_rmse" not in metrics
    assert not any("pressure" in name for name in evaluate(helpers.simulator(), Dataset("data")).summary())
