import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.trajectory import Trajectory
from gns_kan.evaluation.diagnostics import diagnose
from gns_kan.evaluation.metrics import evaluate, with_input_noise
from gns_kan.pictures.report import write_report
from tests import helpers
from tests.helpers import coasting


def dropped(dim, up, g, frames=12):
    """Particles released from heights 0.4 to 0.8, with `g` per frame squared."""
    positions = np.tile(np.random.default_rng(0).uniform(0.3, 0.7, (20, dim)), (frames, 1, 1))
    positions[..., up] = np.linspace(0.4, 0.8, 20) - g * np.arange(frames)[:, None] ** 2 / 2
    return positions


def dataset(folder, kinematic=0, **metadata):
    scene = replace(helpers.trajectory(20, kinematic=kinematic), positions=dropped(2, 1, 1e-3))
    write_dataset(folder, {"test": [scene]}, helpers.metadata(**metadata))
    return Dataset(folder)


def diagnosed(positions, gravity, mass=None):
    metadata = helpers.metadata(len(gravity), bounds=[[0.1, 1.0]] * len(gravity))
    return diagnose(positions, Trajectory.checked("scene", positions, 6, mass=mass), metadata, np.array(gravity))


@pytest.mark.parametrize(("dim", "up"), [(2, 1), (3, 1), (3, 2)])
def test_diagnostics_of_free_fall_and_rest(dim, up):
    gravity, time = -1e-3 * np.eye(dim)[up], np.arange(12)
    falling = diagnosed(dropped(dim, up, 1e-3), gravity)
    np.testing.assert_allclose(falling.kinetic, 1e-3 * time**2 / 2 / 0.5, atol=1e-12)
    np.testing.assert_allclose(falling.kinetic + falling.potential, 1)
    np.testing.assert_allclose([falling.dissipated, falling.runout], 0, atol=1e-12)
    np.testing.assert_allclose(falling.time, time / np.sqrt(0.4 / 1e-3))
    np.testing.assert_allclose(falling.momentum, -falling.time[:, None] * np.eye(dim)[up], atol=1e-12)
    resting = diagnosed(dropped(dim, up, 0), gravity)
    np.testing.assert_allclose([resting.kinetic + 1, resting.potential, resting.height], 1)


def test_a_column_that_spreads_to_three_times_its_width():
    column = np.random.default_rng(0).uniform(0, 0.2, (50, 3))
    curves = diagnosed(0.1 + np.repeat([column, column * [1, 3, 1 / 3]], 4, axis=0), [0, 0, -1e-3])
    assert [curves.runout[-1], curves.height[-1], curves.dissipated[-1]] == pytest.approx([2, 1 / 3, 2 / 3])


def test_masses_count_as_so_many_particles():
    positions, copies = helpers.trajectory(5).positions, [1, 3, 2, 1, 1]
    weighted, repeated = diagnosed(positions, [0, -1e-3], copies), diagnosed(positions.repeat(copies, 1), [0, -1e-3])
    for name in ("kinetic", "potential", "momentum"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name))


def test_input_noise_is_a_share_of_the_first_displacements_and_spares_the_rest():
    scene = helpers.falling(gravity=(0, 0), speed=0.01, particles=2000, kinematic=10)
    noise = with_input_noise(scene, helpers.metadata(), 0.05, seed=0).positions - scene.positions
    assert noise[:6, 10:].std() == pytest.approx(0.05 * 0.01 * 2**0.5, rel=0.02)
    assert not noise[6:].any()
    assert not noise[:, :10].any()


def test_the_band_of_energy_errors_and_the_curves_of_a_layer(tmp_path):
    scenes = [replace(helpers.trajectory(20), positions=dropped(2, 1, g)) for g in (1e-3, 0, 0, 0)]
    write_dataset(tmp_path, {"test": scenes}, helpers.metadata(gravity=[0.0, -10.0]))
    evaluation = evaluate(simulator := coasting(), Dataset(tmp_path), input_noise=0.01)
    band, missed = evaluation.energy_errors()["potential"], 1e-3 * 21 / 0.6
    assert [band["mean"][-1], band["p99"][-1]] == pytest.approx([missed / 4, 0.97 * missed])
    assert 0 < abs(1 - evaluation.summary()["noisy_rollout_mse"] / evaluation.summary()["rollout_mse"]) < 0.1

    drawn, layer = evaluation.layers[0], simulator.node_encoder.function.layers[0]
    inputs = torch.eye(layer.n_in)[:, None] * torch.tensor(drawn.x)[:, None]
    functions = (layer(inputs) - layer(0 * inputs)).detach().transpose(1, 2).flatten(0, 1).numpy()
    assert np.abs(functions - (drawn.curves[0] - drawn.curves[0, 45])).max(axis=1).min() < 1e-5


def test_errors_of_a_coasting_model_on_free_fall(tmp_path):
    evaluation = evaluate(coasting(), dataset(tmp_path / "data", kinematic=5))
    steps = np.arange(1, 7)
    assert evaluation.summary()["one_step_mse"] == pytest.approx(1e-3**2 / 2 * 15 / 20)
    assert evaluation.summary()["rollout_mse"] == pytest.approx(
        np.mean((1e-3 * steps * (steps + 1) / 2) ** 2) / 2 * 15 / 20
    )
    assert evaluation.gravity_note == "Gravity is (0, -10), estimated from free flight."
    mean_height = np.linspace(0.4, 0.8, 20)[5:].mean()  # the kinematic particles have no energy
    assert evaluation.scenes[0].true_curves.kinetic[10] == pytest.approx(1e-3 * 100 / 2 / mean_height)


def test_without_gravity_potential_energy_is_left_out(tmp_path):
    write_dataset(
        tmp_path / "data", {"test": [helpers.trajectory(), helpers.trajectory(kinematic=60)]}, helpers.metadata()
    )
    evaluation = evaluate(coasting(), Dataset(tmp_path / "data"))
    assert json.loads(json.dumps(evaluation.to_json(), allow_nan=False))["potential_energy_error"] is None
    write_report(tmp_path / "report.html", {"model": evaluation})
    assert "Potential energy is left out" in (tmp_path / "report.html").read_text()
    given = evaluate(coasting(), Dataset(tmp_path / "data"), gravity=[0, -1.6])
    assert given.scenes[0].curves.potential[0] == 1


def test_the_report_is_self_contained_and_keeps_names_as_text(tmp_path):
    data = dataset(tmp_path / "<b>data", gravity=[0.0, -10.0])
    write_report(tmp_path / "report.html", {"</script>$\\nonsense$": evaluate(coasting(), data)})
    page = (tmp_path / "report.html").read_text()
    assert page.count("</script>") == 1
    assert "<b>" not in page
    assert not re.search(r'(src|href)=(?!"data:)|https?:', page)
    [scene] = json.loads(re.search(r"const scenes = (.*);", page)[1])
    truth = np.frombuffer(base64.b64decode(scene["panels"][0]), "<u2").reshape(12, 20, 2) / 65535 * 1.08 - 0.04
    np.testing.assert_allclose(np.sort(truth, axis=1), np.sort(data.split("test")[0].positions, axis=1), atol=2e-5)
