"""NaN in the inputs and in the outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import deeponet
from deeponet.analysis.errors import summary
from deeponet.gaps.shared_points import fill_columns
from deeponet.model.filling import fill_gaps

STORED = Path(__file__).parent / "stored"
X = np.linspace(0, 1, 24)
WAVES = np.arange(1, 6)[:, None] * np.pi
AMPLITUDES = np.random.default_rng(0).standard_normal((150, 5)) / WAVES.T
F = 7 + AMPLITUDES @ np.cos(WAVES * X)
U = 7 * X + AMPLITUDES @ (np.sin(WAVES * X) / WAVES)  # the antiderivative
SIZES = "--hidden", 2, "--ntraining_steps", 2, "--device", "cpu"


def with_gaps(values, share=0.1, seed=0):
    return np.where(np.random.default_rng(seed).random(values.shape) < share, np.nan, values)


def train_flags(folder, **arrays):
    np.savez(folder / "data.npz", **{"f": F[:120], "u": U[:120], "x": X} | arrays)
    return "train", "custom", "--data_path", folder / "data.npz", "--model_path", folder, *SIZES


@pytest.fixture(scope="module", params=["complete", "with gaps"])
def integral(request, tmp_path_factory, run):
    """A run that has not seen the last 30 samples."""
    folder = tmp_path_factory.mktemp("integral")
    gaps = {"f": with_gaps(F[:120], seed=1), "u": with_gaps(U[:120], seed=2)}
    run(*train_flags(folder, **(gaps if request.param == "with gaps" else {})))
    return folder


@given(st.integers(2, 9), st.integers(1, 9), st.floats(0, 0.9), st.integers(0, 99))
def test_a_gap_is_filled_with_its_gaussian_conditional_mean(columns, components, share, seed):
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.standard_normal((columns, components)))[0]
    deviations = rng.uniform(0.1, 3, directions.shape[1])
    covariance = directions * deviations**2 @ directions.T + 0.2**2 * np.eye(columns)
    values = with_gaps(rng.standard_normal((6, columns)), share, seed)
    filled = fill_gaps(*map(torch.tensor, (values, directions, deviations, np.float64(0.2))))
    for row, result in zip(values, filled, strict=True):
        known = ~np.isnan(row)
        wanted = covariance[:, known] @ np.linalg.solve(covariance[known][:, known], row[known])
        np.testing.assert_allclose(result, wanted, atol=1e-9)


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_gaps_in_data_of_low_rank_are_recovered(share):
    gappy = with_gaps(F, share)
    filled, error = fill_columns(gappy, "")
    np.testing.assert_array_equal(filled[~np.isnan(gappy)], gappy[~np.isnan(gappy)])
    assert (filled - F).std() < 1e-4 * F.std() and error < 1e-3 * F.std()


def test_gaps_that_nothing_predicts_are_reported_as_such_and_do_no_harm():
    noise = np.random.default_rng(1).standard_normal((100, 20))
    gappy = with_gaps(noise)
    filled, error = fill_columns(gappy, "")
    assert error == pytest.approx(1, abs=0.2) and (filled - noise)[np.isnan(gappy)].std() < 1.2


def test_python_and_exports_fill_the_gaps_of_new_inputs_and_say_so(tmp_path, run, integral):
    inputs = torch.tensor(F[120:])
    inputs[1, 3:9] = torch.nan
    inputs[4, ::2] = torch.nan
    run("export", "--model_path", integral, "--output_file", tmp_path / "export.pt")
    for model in (deeponet.load(integral), torch.jit.load(tmp_path / "export.pt")):
        with pytest.warns(UserWarning, match=r"2 of 30 samples of f have gaps, which are filled in \(.*: 1, 4\)"):
            predicted = model([inputs], torch.tensor(X[:, None]))
        np.testing.assert_allclose(predicted[..., 0], U[120:], atol=1e-4)
    assert inputs.isnan().sum() == 18


def test_gradients_pass_through_the_filling_and_vmap_still_works(integral):
    model = deeponet.load(integral)
    model.warns = False
    points = torch.tensor(X[::6, None])
    inputs = torch.tensor(F[120:123])
    gaps = torch.eye(3, 24).bool()
    assert torch.autograd.gradcheck(
        lambda values: model([values.masked_fill(gaps, torch.nan)], points), inputs.clone().requires_grad_(), eps=1e-3
    )
    mapped = torch.vmap(lambda values: model([values[None]], points)[0])(inputs)
    torch.testing.assert_close(mapped, model([inputs], points))
    with pytest.raises(ValueError, match="f is all NaN in a sample"):
        model([np.full((1, 24), np.nan)], points)


def test_predict_and_evaluate_take_gaps(tmp_path, run, integral, capsys):
    np.savez(tmp_path / "new.npz", f=with_gaps(F[120:], 0.2), u=with_gaps(1.25 * U[120:], 0.3, seed=3), x=X)
    data = "--model_path", integral, "--data_path", tmp_path / "new.npz"
    run("predict", *data, "--output_file", tmp_path / "u.npz")
    assert "samples of f have gaps" in capsys.readouterr().out
    np.testing.assert_allclose(np.load(tmp_path / "u.npz")["u"], U[120:], atol=1e-4)
    run("evaluate", *data, "--split", "all", "--output_path", tmp_path / "out")
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["relative_l2"] == pytest.approx(0.2, rel=1e-4)


def test_errors_leave_out_the_gaps_but_not_a_prediction_that_is_wrong():
    truth = np.array([[3, np.nan, 4], [np.nan, np.nan, np.nan], [np.nan, 10, np.nan]])[:, :, None]
    result = summary(np.array([[3, 99, 5], [1, 1, 1], [np.nan, 13, 99]])[:, :, None], truth, ["u"])
    assert result["relative_l2"] == pytest.approx((1 / 5 + 3 / 10) / 2) and result["zero_samples"] == 1
    assert result["overall_relative_l2"] == pytest.approx((10 / 125) ** 0.5)


@pytest.mark.filterwarnings("ignore:.*have gaps")
def test_sensors_points_and_samples_without_any_value_are_left_out(tmp_path, run, capsys):
    f, u = F.copy(), U[:120].copy()
    f[:, 5] = np.nan
    u[:, 10] = np.nan
    u[:30] = np.nan
    run(*train_flags(tmp_path, f=f[:120], u=u))
    assert "samples whose outputs are all NaN" in capsys.readouterr().out
    np.testing.assert_allclose(deeponet.load(tmp_path)([f[120:]], X[:, None])[..., 0], U[120:], atol=2e-3)


@pytest.mark.filterwarnings("ignore:.*have gaps")
def test_a_papers_preset_trains_and_predicts_with_gaps(tmp_path, run):
    run(*train_flags(tmp_path, f=with_gaps(F[:120]), u=with_gaps(U[:120])), "--preset", "mlp-shallow")
    model = deeponet.load(tmp_path)
    torch.testing.assert_close(*[model([f], X[:, None]) for f in (with_gaps(F[120:]), F[120:])], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"f": np.where(np.arange(120)[:, None] == 7, np.nan, F[:120])}, "f is all NaN in sample 7"),
        ({"u": np.full((120, 24), np.nan)}, "u holds only NaN"),
        ({"u": np.stack([U[:120], np.nan * U[:120]], axis=2)}, "the field u_1 is all NaN"),
        ({"x": np.where(X == 0, np.nan, X)}, "the points hold NaN"),
        ({"f": with_gaps(np.full((120, 24), 2.0))}, "f is the same in all"),
        ({"u": with_gaps(np.full((120, 24), 2.0))}, "outputs are the same in all"),
    ],
)
def test_gaps_that_leave_nothing_to_learn_are_refused(tmp_path, refused, arrays, message):
    assert message in refused(*train_flags(tmp_path, **arrays))


@pytest.mark.filterwarnings("ignore:.*have gaps")
def test_a_stored_version_3_model_fills_gaps():
    predicted = deeponet.load(STORED / "v3-gaps.pt")([with_gaps(F[120:], 0.3)], X[:, None])
    np.testing.assert_allclose(predicted[..., 0], U[120:], atol=1e-4)


def test_a_model_of_an_older_format_refuses_gaps(tmp_path, refused):
    expected = dict(np.load(STORED / "v2-expected.npz"))
    expected["f"][0, 1] = np.nan
    with pytest.raises(ValueError, match="too old"):
        deeponet.load(STORED / "v2-network.pt")([expected["f"]], {name: expected[name] for name in "tx"})
    np.savez(tmp_path / "new.npz", **expected)
    flags = "--model_path", STORED / "v2-network.pt", "--data_path", tmp_path / "new.npz"
    assert "new.npz: f has gaps" in refused("predict", *flags, "--output_file", tmp_path / "u.npz")
