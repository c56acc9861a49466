from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deeponet
from deeponet.analysis.errors import summary
from deeponet.analysis.figures import fields_figure
from deeponet.analysis.studies import lipschitz_constant, run_studies, with_noise
from deeponet.data.samples import Split
from deeponet.data.shapes import Points
from deeponet.problems import problem_named


def test_the_error_is_the_mean_over_samples_with_fields_joined_and_zero_samples_counted():
    truth = np.array([[[3.0, 4.0]], [[0.0, 10.0]], [[0.0, 0.0]]])
    result = summary(truth + np.array([0.0, 1.0]), truth, ["u", "v"])
    assert result["relative_l2"] == pytest.approx((1 / 5 + 1 / 10) / 2) and result["zero_samples"] == 1
    assert result["fields"] == pytest.approx({"u": 0, "v": (1 / 4 + 1 / 10) / 2})


@given(st.integers(1, 8), st.integers(0, 99))
def test_the_lipschitz_constant_is_the_largest_ratio_over_distinct_pairs(count, seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.integers(0, 3, (count, 2)), rng.random((count, 3, 2))
    pairs = [(i, j) for i, j in combinations(range(count), 2) if (inputs[i] != inputs[j]).any()]
    ratios = [np.linalg.norm(outputs[i] - outputs[j]) / np.linalg.norm(inputs[i] - inputs[j]) for i, j in pairs]
    assert lipschitz_constant(inputs, outputs) == pytest.approx(max(ratios, default=None))


def test_noise_follows_each_sensors_deviation():
    rng = np.random.default_rng(0)
    values = 5 + rng.standard_normal((5000, 3)) * [0, 1, 100]
    assert (with_noise(values, 0.1, rng) - values).std(axis=0) == pytest.approx([0, 0.1, 10], rel=0.05)


def test_studies_compare_with_solutions_of_the_changed_inputs_and_only_if_the_solver_made_the_data(monkeypatch):
    problem = problem_named("darcy1d")
    [f] = problem.draw(np.random.default_rng(0), 9)
    seen = []

    def two_percent_high(model, inputs, points):
        seen.append(inputs[0].copy())
        return 1.02 * problem.solve(*inputs)

    monkeypatch.setattr(deeponet.analysis.studies, "predict", two_percent_high)
    rest = {"inputs": {"f": f}, "points": Points(problem.points, (50,)), "fields": ["u"], "where": "here"}
    truth = problem.solve(f)
    result = run_studies(None, Split(outputs=truth, **rest), 1.02 * truth, "darcy1d")
    assert [*result["noise"].values(), result["tenfold_load"]] == pytest.approx([0.02] * 4)
    assert result["lipschitz"]["model"] == pytest.approx(1.02 * result["lipschitz"]["true"])
    assert [(each - f).std() / f.std() for each in seen] == pytest.approx([0.01, 0.05, 0.1, 9], rel=0.2)
    assert list(run_studies(None, Split(outputs=1.01 * truth, **rest), truth, "darcy1d")) == ["lipschitz"]


@pytest.mark.parametrize(
    "points", [np.arange(12.0).reshape(6, 2), np.random.default_rng(0).random((6, 3))], ids=["line", "3d"]
)
def test_points_without_triangles_are_drawn_and_names_stay_text(points):
    truth = np.ones((3, 6, 1))
    figure = fields_figure(points, truth, truth * np.array([1.2, 1.3, 1.1])[:, None, None], [r"$\oops$"])
    figure.draw_without_rendering()
    titles = [part.get_suptitle() for part in figure.subfigs]
    assert titles[0] == r"$\oops$ of the median sample (number 0, error 20 %)" and "number 1, error 30 %" in titles[1]
