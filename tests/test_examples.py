"""The Python programs in examples/, run as their users run them."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

import gns_kan
from gns_kan.model import updaters
from gns_kan.train import training_loss, training_samples
from tests.helpers import first_frames
from tests.train.runs import TORCHRUN, curve, run

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(sand, tmp_path, monkeypatch):
    """Runs one in this process, and returns its variables."""

    def run_example(name):
        assert len((EXAMPLES / name).read_text().splitlines()) < 40
        monkeypatch.setattr(sys, "argv", [name, str(sand), str(tmp_path)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run_example


def assert_falls(losses, steps=200):
    """Each step has another batch, so the curve is noisy."""
    assert len(losses) == steps
    assert np.mean(losses[-50:]) < np.mean(losses[:50])


def assert_trained_and_saved(simulator, folder, sand):
    """On one fixed batch the loss has fallen, and the saved model steps as `simulator` does."""
    data = gns_kan.Dataset(sand)
    loaded = gns_kan.load(folder / "simulator.pt")
    untrained = gns_kan.new_simulator(data, updater=loaded.architecture.updater)
    torch.manual_seed(0)
    batch = next(iter(DataLoader(training_samples(loaded, data), batch_size=32, shuffle=True)))
    with torch.no_grad():
        assert training_loss(loaded, batch) < 0.7 * training_loss(untrained, batch)
    scene = first_frames(data.split("test")[0])
    assert torch.equal(loaded(*scene), simulator.cpu()(*scene))


def assert_table_has_the_falling_losses(folder):
    table = np.loadtxt(folder / "losses.csv", delimiter=",")
    np.testing.assert_allclose(table, curve(folder), rtol=1e-6)
    assert_falls(table[:, 1])


def test_custom_loss(run_example, sand, tmp_path):
    variables = run_example("custom_loss.py")
    assert_table_has_the_falling_losses(tmp_path)
    assert_trained_and_saved(variables["simulator"], tmp_path, sand)


def test_custom_loss_on_two_ranks(sand, tmp_path):
    program = [sys.executable, EXAMPLES / "custom_loss.py", sand, tmp_path]
    result = run("env", "CUDA_VISIBLE_DEVICES=", *TORCHRUN, "--nproc_per_node=2", "--no-python", *program)
    assert result.returncode == 0, result.stderr
    assert "on 2 x cpu" in result.stdout
    assert_table_has_the_falling_losses(tmp_path)
    [printed] = re.findall(r"on the test split: (\S+)", result.stdout)
    evaluation = gns_kan.evaluate(gns_kan.load(tmp_path / "simulator.pt"), sand)
    assert float(printed) == pytest.approx(evaluation.summary()["rollout_mse"], rel=1e-3)


def test_chebyshev_updater(run_example, sand, tmp_path, monkeypatch):
    monkeypatch.setattr(updaters, "_UPDATERS", dict(updaters._UPDATERS))
    variables = run_example("chebyshev_updater.py")
    assert_falls([loss for _, loss in curve(tmp_path)], steps=174)  # the rest are on rollouts
    assert_trained_and_saved(variables["simulator"], tmp_path, sand)

    layer = next(part for part in variables["loaded"].modules() if isinstance(part, variables["Chebyshev"]))
    x = torch.randn(5, layer.coefficients.in_features // 3)
    polynomials = torch.cat([torch.cos(degree * x.tanh().acos()) for degree in (1, 2, 3)], dim=1)
    torch.testing.assert_close(layer(x), layer.coefficients(polynomials))

    del updaters._UPDATERS["chebyshev"]
    with pytest.raises(ValueError, match=r"'chebyshev' is unknown.*gns_kan.register_updater"):
        gns_kan.load(tmp_path / "simulator.pt")


def test_own_loop(run_example, sand, tmp_path, capsys):
    variables = run_example("own_loop.py")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert_falls(losses)
    assert_trained_and_saved(variables["simulator"], tmp_path, sand)
