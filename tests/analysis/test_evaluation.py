import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from gns_kan.analysis.energy import normalised_energies
from gns_kan.analysis.evaluation import evaluate
from gns_kan.analysis.report import write_report
from gns_kan.data.dataset import Dataset, write_dataset
from tests import helpers


def dropped(dim, up, g, frames=12):
    """Particles released from heights 0.4 to 0.8, with `g` per frame squared."""
    positions = np.tile(np.random.default_rng(0).uniform(0.3, 0.7, (20, dim)), (frames, 1, 1))
    positions[..., up] = np.linspace(0.4, 0.8, 20) - g * np.arange(frames)[:, None] ** 2 / 2
    return positions


def coasting():
    """A simulator that gives no acceleration."""
    simulator = helpers.simulator(helpers.metadata(acc_mean=[0.0, 0.0]))
    for parameter in simulator.decoder.parameters():
        torch.nn.init.zeros_(parameter)
    return simulator


def dataset(folder, kinematic=0, **metadata):
    scene = replace(helpers.trajectory(20, kinematic=kinematic), positions=dropped(2, 1, 1e-3))
    write_dataset(folder, {"test": [scene]}, helpers.metadata(**metadata))
    return Dataset(folder)


@pytest.mark.parametrize(("dim", "up"), [(2, 1), (3, 1), (3, 2)])
def test_energies_of_free_fall_and_rest(dim, up):
    metadata, gravity, time = (helpers.metadata(dim, bounds=[[0.1, 1.0]] * dim), -1e-3 * np.eye(dim)[up], np.arange(12))
    falling = normalised_energies(dropped(dim, up, 1e-3), dropped(dim, up, 1e-3), metadata, gravity)
    np.testing.assert_allclose(falling.kinetic, 1e-3 * time**2 / 2 / 0.5, atol=1e-12)
    np.testing.assert_allclose(falling.kinetic + falling.potential, 1)
    np.testing.assert_allclose(falling.time, time / np.sqrt(0.4 / 1e-3))
    resting = normalised_energies(dropped(dim, up, 0), dropped(dim, up, 0), metadata, gravity)
    np.testing.assert_allclose([resting.kinetic, resting.potential], [[0] * 12, [1] * 12])


def test_errors_of_a_coasting_model_on_free_fall(tmp_path):
    evaluation = evaluate(coasting(), dataset(tmp_path / "data", kinematic=5))
    steps = np.arange(1, 7)
    assert evaluation.summary()["one_step_mse"] == pytest.approx(1e-3**2 / 2 * 15 / 20)
    assert evaluation.summary()["rollout_mse"] == pytest.approx(
        np.mean((1e-3 * steps * (steps + 1) / 2) ** 2) / 2 * 15 / 20
    )
    assert evaluation.gravity_note == "Gravity is (0, -10), estimated from free flight."
    mean_height = np.linspace(0.4, 0.8, 20)[5:].mean()  # the kinematic particles have no energy
    assert evaluation.scenes[0].true_energies.kinetic[10] == pytest.approx(1e-3 * 100 / 2 / mean_height)


def test_without_gravity_potential_energy_is_left_out(tmp_path):
    write_dataset(
        tmp_path / "data", {"test": [helpers.trajectory(), helpers.trajectory(kinematic=60)]}, helpers.metadata()
    )
    evaluation = evaluate(coasting(), Dataset(tmp_path / "data"))
    assert json.loads(json.dumps(evaluation.to_json(), allow_nan=False))["potential_energy_error"] is None
    write_report(tmp_path / "report.html", {"model": evaluation})
    assert "Potential energy is left out" in (tmp_path / "report.html").read_text()
    given = evaluate(coasting(), Dataset(tmp_path / "data"), gravity=[0, -1.6])
    assert given.scenes[0].energies.potential[0] == 1


def test_the_report_is_self_contained_and_keeps_names_as_text(tmp_path):
    data = dataset(tmp_path / "<b>data", gravity=[0.0, -10.0])
    write_report(tmp_path / "report.html", {"</script>$\\nonsense$": evaluate(coasting(), data)})
    page = (tmp_path / "report.html").read_text()
    assert page.count("</script>") == 1
    assert "<b>" not in page
    assert not re.search(r"(src|href)=|https?:", page)
    [scene] = json.loads(re.search(r"const scenes = (.*);", page)[1])
    truth = np.frombuffer(base64.b64decode(scene["panels"][0]), "<u2").reshape(12, 20, 2) / 65535 * 1.08 - 0.04
    np.testing.assert_allclose(np.sort(truth, axis=1), np.sort(data.split("test")[0].positions, axis=1), atol=2e-5)
