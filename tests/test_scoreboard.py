"""tools/scoreboard must be fair to the solver that it makes cheaper."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from gns_kan.data.dataset import Dataset


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools" / "scoreboard")
    return import_module


@pytest.mark.parametrize("dim", [2, 3])
def test_a_coarse_body_has_the_fine_one_s_extent_and_hands_a_shear_back(tool, dim):
    solvers = tool("solvers")
    lattice = np.indices([8, 12, 6][:dim]).reshape(dim, -1).T
    fine = lattice + np.random.default_rng(0).uniform(0.3, 0.7, lattice.shape)
    coarse = solvers.coarse_lattice(fine, 1.0, 2.0)
    np.testing.assert_allclose(coarse, 2 * np.indices([4, 6, 3][:dim]).reshape(dim, -1).T + 1, atol=0.05)
    shear = np.triu(np.full((dim, dim), 0.1))
    np.testing.assert_allclose(solvers.interpolation(coarse, fine, 2.0) @ coarse @ shear, fine @ shear, atol=0.02)


def test_the_solver_as_it_is_gives_the_truth_and_a_cheaper_one_does_not(tool, sand, tmp_path):
    scores = tool("scores")
    cheapening = tool("solvers").Cheapening
    scene = tool("truth").dataset_scenes(Dataset(sand), "test")[0]
    frozen = np.square(scene.frames - scene.problem.history[-1]).mean()
    full = scores.solver_trial(cheapening(), scene, tmp_path)
    cheap = scores.solver_trial(cheapening(0.5, 0.1), scene, tmp_path)
    assert 10 * full["error"] < cheap["error"] < frozen / 5
    assert scores.solver_trial(cheapening(), scene, tmp_path)["seconds"] == full["seconds"]  # from the cache


def test_the_time_at_equal_error_lies_on_the_best_front(tool):
    scores = tool("scores")
    points = [(100, 1e-6), (50, 1e-3), (1, 1e-2), (10, 1e-4), (0.5, np.inf)]
    front = scores.best_front([scores.Score("", seconds, error, None) for seconds, error in points])
    assert [point.seconds for point in front] == [1, 10, 100]
    assert scores.seconds_at(front, 1e-3) == pytest.approx(10**0.5)


def test_the_density_of_evenly_scattered_points(tool):
    points = np.random.default_rng(0).uniform(0, 50, (10_000, 2))
    assert np.median(tool("scores").densities(points, 0.5)) == pytest.approx(1, rel=0.05)
