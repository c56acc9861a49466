"""Samples that each have their own points, or a row for each point."""

import json
import signal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import deeponet
from deeponet.analysis.errors import mean_error
from deeponet.commands import main
from deeponet.data.layouts import on_own_points, on_shared_points, rows_as_samples
from deeponet.data.samples import Split
from deeponet.data.settings import Data
from deeponet.data.shapes import Points, fields_on_points
from deeponet.data.splits import read_split
from deeponet.gaps import completion, own_points, spline_space
from deeponet.model.export import export_torchscript
from deeponet.model.settings import Architecture
from deeponet.train import start
from deeponet.train.settings import Recipe
from deeponet.train.stepper import Stepper
from tests.deeponet.test_training import at_step

RNG = np.random.default_rng(0)
F = RNG.uniform(-1, 1, (120, 3))
X = RNG.uniform(2, 4, (120, 50))
GRID = np.linspace(2.05, 3.95, 33)


def solution(f, x):
    """[samples, 3], and [points] or [samples, points] -> [samples, points]."""
    return 100 + 50 * (f[:, :1] * x + f[:, 1:2] * np.sin(4 * x) + f[:, 2:] * np.exp(-(x**2) / 4))


U = np.where(RNG.random(X.shape) < 0.1, np.nan, solution(F, X))


@pytest.fixture(scope="module", autouse=True)
def small_splines():
    """They keep the tests quick."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(own_points, "SPARE_MODES", 6)
        patch.setattr(completion, "NODES", {1: 80, 2: 150, 3: 300})
        for dim, count in {1: 48, 2: 10, 3: 5}.items():
            patch.setitem(spline_space.SPLINES_PER_AXIS, dim, count)
        yield


def train(run, folder, arrays, *flags):
    np.savez(folder / "data.npz", **arrays)
    sizes = "--hidden", 2, "--ntraining_steps", 2, "--device", "cpu"
    run("train", "custom", "--data_path", folder / "data.npz", "--model_path", folder, *sizes, *flags)
    return folder


@pytest.fixture(scope="module")
def scattered(tmp_path_factory, run, small_splines):
    return train(run, tmp_path_factory.mktemp("scattered"), {"f": F, "u": U, "x": X})


def triples(split):
    """Each value with its sample's first input and its point, whatever the layout."""
    points = np.broadcast_to(split.points.coordinates, (*split.outputs.shape[:2], split.points.dim))
    rows, columns = np.nonzero(split.measured())
    return sorted(
        zip(split.inputs["f"][rows, 0], *points[rows, columns].T, split.outputs[rows, columns, 0], strict=True)
    )


@given(st.integers(1, 40), st.integers(1, 6), st.integers(1, 9), st.integers(1, 2), st.integers(0, 99))
def test_no_change_of_layout_loses_or_moves_a_value(count, functions, places, dim, seed):
    rng = np.random.default_rng(seed)
    f = np.column_stack([rng.integers(functions, size=count), np.full(count, np.nan)])
    points = Points(rng.integers(places, size=(count, 1, dim)).astype(float), (), layout="rows")
    rows = Split(inputs={"f": f}, outputs=rng.random((count, 1, 1)), points=points, fields=["u"], where="here")
    samples = rows_as_samples(rows)
    assert sorted(samples.inputs["f"][:, 0]) == sorted(set(f[:, 0]))
    for split in (samples, on_shared_points(samples), on_own_points(on_shared_points(samples))):
        assert triples(split) == triples(rows)


@given(st.integers(5, 8), st.integers(5, 8), st.integers(1, 3), st.integers(1, 3), st.integers(0, 3), st.booleans())
def test_own_points_are_read_in_each_arrangement(samples, count, dim, fields, arrangement, samples_last):
    rng = np.random.default_rng(0)
    points = rng.random((samples, count, dim))
    outputs = rng.random((samples, count, fields))
    if arrangement == 3:  # a row for each point
        points = points.reshape(-1, 1, dim)
        outputs = outputs.reshape(-1, 1, fields)
    separate = {f"x{axis}": points[:, :, axis] for axis in range(dim)}
    arrays = [{"x": points}, {"x": points.transpose(0, 2, 1)}, separate, {"x": points}][arrangement]
    if samples_last:
        arrays = {name: np.moveaxis(array, 0, -1) for name, array in arrays.items()}
    data = Data(samples_axis="last" if samples_last else "first")
    found, columns = fields_on_points({"u": outputs.squeeze()}, arrays, "here", data)
    np.testing.assert_array_equal(found.coordinates, points)
    np.testing.assert_array_equal(np.stack(list(columns.values()), axis=2), outputs)


def test_the_flag_decides_what_the_shapes_leave_open():
    arrays = {"u": U[:, :3]}, {"x": X[:, :3]}
    assert fields_on_points(*arrays, "here", Data())[0].coordinates.shape == (120, 1, 3)
    assert fields_on_points(*arrays, "here", Data(points_layout="own"))[0].coordinates.shape == (120, 3, 1)
    assert fields_on_points(*arrays, "here", Data(), dim=1)[0].coordinates.shape == (120, 3, 1)


def test_an_input_that_may_lie_on_the_samples_own_points_is_pointed_out(tmp_path, run, capsys):
    train(run, tmp_path, {"f": U, "u": U, "x": X}, "--trunk", "network")
    assert "f has as many sensors as a sample has points" in capsys.readouterr().out


def test_the_rows_of_one_function_stay_in_one_split(tmp_path):
    order = np.random.default_rng(0).permutation(X.size)
    np.savez(tmp_path / "a.npz", f=F.repeat(50, axis=0)[order], x=X.ravel()[order], u=U.ravel()[order])
    splits = [read_split(Data(data_path=str(tmp_path / "a.npz")), name) for name in ("train", "valid", "test")]
    assert sorted(np.concatenate([split.inputs["f"][:, 0] for split in splits])) == sorted(F[:, 0])


def test_a_model_from_scattered_values_is_right_on_a_grid_for_new_inputs(scattered):
    model = deeponet.load(scattered)
    assert model.architecture.trunk == "pod"
    np.testing.assert_allclose(model([-0.8 * F], GRID[:, None])[..., 0], solution(-0.8 * F, GRID), atol=0.02)


@pytest.mark.parametrize("dim", [2, 3])
def test_several_coordinates_and_fields_are_carried_to_shared_points(dim):
    rng = np.random.default_rng(0)
    sides = np.array([1000, 1, 0.01])[:dim]

    def fields(points):
        unit = points / sides
        first = F[:, :1] * unit[..., 0] ** 2 + F[:, 1:2] * unit[..., -1] * unit[..., 0]
        return np.stack([1e6 * first, 1e-3 * (5 + F[:, 2:] * unit[..., 1])], axis=2)

    points = rng.random((120, 40, dim)) * sides
    outputs = np.where(rng.random((120, 40, 2)) < 0.1, np.nan, fields(points))
    split = Split(inputs={"f": F}, outputs=outputs, points=Points(points, (40,)), fields=["p", "q"], where="here")
    complete = completion.with_complete_outputs(completion.measured_part(split))
    truth = fields(complete.points.coordinates)
    assert ((complete.outputs - truth).std(axis=(0, 1)) < 1e-3 * truth.std(axis=(0, 1))).all()


def test_noisy_values_are_smoothed_and_the_reported_error_is_the_noise():
    truth = solution(F, X)
    noisy = (truth - 100) / truth.std() + 0.05 * np.random.default_rng(1).standard_normal(X.shape)
    values, error = own_points.carry_to_nodes((X[:, :, None] - 2) / 2, noisy, (GRID[:, None] - 2) / 2, "")
    assert error == pytest.approx(0.05, rel=0.2)
    assert (values - (solution(F, GRID) - 100) / truth.std()).std() < 0.02


def test_a_field_that_many_samples_lack_is_learned_from_the_others_only(tmp_path, run):
    second = F[:, :1] * X
    second[::2] = np.nan
    sizes = "--hidden", 16, "--ntraining_steps", 300, "--lr_init", 0.02
    model = deeponet.load(train(run, tmp_path, {"f": F, "x": X, "u": U, "v": second}, "--outputs", "u", "v", *sizes))
    truth = F[::2, :1] * GRID
    assert (model([F[::2]], GRID[:, None]).numpy()[..., 1] - truth).std() < 0.03 * truth.std()


def test_one_point_for_each_function_trains_a_network_trunk(tmp_path, run):
    rng = np.random.default_rng(0)
    f = rng.uniform(-1, 1, (2000, 3))
    x = rng.uniform(2, 4, (2000, 1))
    sizes = "--hidden", 24, 24, "--modes", 8, "--ntraining_steps", 500, "--lr_init", 0.02
    model = deeponet.load(train(run, tmp_path, {"f": f, "x": x, "u": solution(f, x)}, *sizes))
    assert model.architecture.trunk == "network"
    assert mean_error(model([F], GRID[:, None]).numpy()[..., 0], solution(F, GRID)) < 0.02
    run("evaluate", "--model_path", tmp_path)
    assert json.loads((tmp_path / "evaluation" / "metrics.json").read_text())["overall_relative_l2"] < 0.02


def test_four_coordinates_need_a_network_trunk(tmp_path, run, refused):
    np.savez(tmp_path / "data.npz", f=F, u=U, x=np.stack([X, X**2, X**3, X**4], axis=2))
    flags = "train", "custom", "--data_path", tmp_path / "data.npz", "--model_path", tmp_path
    assert "pass --trunk network" in refused(*flags, "--trunk", "pod")
    run(*flags, "--hidden", 2, "--ntraining_steps", 1)
    assert deeponet.load(tmp_path).architecture.trunk == "network"


@pytest.mark.parametrize("trunk", ["pod", "network"])
@pytest.mark.parametrize("points", [X[:, :, None], X[:, :2, None], GRID[:, None]], ids=["own", "few", "shared"])
def test_the_validation_error_is_that_of_the_whole_model_on_the_measured_values(trunk, points, device):
    values = solution(F, points[..., 0])
    values[np.isnan(U[:, : values.shape[1]]) & (values.shape[1] > 2)] = np.nan
    names = {"inputs": {"f": F}, "fields": ["u"], "where": "here"}
    valid = Split(outputs=values[:, :, None], points=Points(points, ()), **names)
    nodes = np.linspace(2, 4, 20)
    complete = Split(outputs=solution(F, nodes)[:, :, None], points=Points(nodes[:, None], ()), **names)
    model, _ = start.new_model(Architecture(hidden=[5], modes=2, trunk=trunk), Recipe(), complete, valid, device)
    errors = np.nansum((model([F], points).detach().numpy()[..., 0] - values) ** 2, axis=1) ** 0.5
    squares = np.nansum(values**2, axis=1)
    norms = np.sqrt(squares if values.shape[1] > 2 else squares.mean())
    examples = start.prepare_examples(model, valid, None, device)
    assert examples.relative_error(model.to(device)) == pytest.approx((errors / norms).mean(), rel=1e-4)
    stepper = Stepper(model, examples, Recipe(batch_points=20))
    assert all(stepper(step, 0.5).isfinite() for step in range(3))


@pytest.mark.parametrize("trunk", ["pod", "network"])
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path, run, monkeypatch, trunk):
    np.savez(tmp_path / "data.npz", f=np.where(np.eye(120, 3), np.nan, F), u=U, x=X)
    sizes = "--hidden", 4, "--trunk", trunk, "--ntraining_steps", 6, "--device", "cpu"
    flags = "train", "custom", "--data_path", tmp_path / "data.npz", *sizes
    run(*flags, "--model_path", tmp_path / "whole")
    at_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGTERM))
    assert main([str(word) for word in (*flags, "--model_path", tmp_path / "parts")]) == 128 + signal.SIGTERM
    run("train", "custom", "--model_path", tmp_path / "parts", "--resume", "--device", "cpu")
    whole, parts = (torch.load(tmp_path / name / "train_state.pt")["model"]["weights"] for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


@pytest.mark.parametrize("trunk", ["pod", "network"])
def test_python_and_exports_give_each_sample_its_own_points(tmp_path, run, arrays, trunk):
    names = "--inputs", "a", "b", "--outputs", "p", "q", "--points", "s+t=x"
    model = deeponet.load(train(run, tmp_path, arrays, *names, "--trunk", trunk, "--network", "kan"))
    inputs = [torch.tensor(arrays[name][:5]).requires_grad_() for name in "ab"]
    points = torch.rand(5, 7, 2).double()
    wanted = torch.cat([model([values[row : row + 1] for values in inputs], points[row]) for row in range(5)])
    points[3, 4:] = torch.nan
    wanted = wanted.detach().masked_fill(points[:, :, :1].isnan(), torch.nan)
    export_torchscript(model, tmp_path / "export.pt")
    results = [torch.jit.load(tmp_path / "export.pt")(inputs, points)]
    for block in (3, 15):
        model.trunk.block = block
        results.append(model(inputs, {"t": points[:, :, 1], "s": points[:, :, 0]}))
    for result in results:
        torch.testing.assert_close(result, wanted, rtol=1e-4, atol=0, equal_nan=True)
    assert torch.autograd.grad(results[-1].nansum(), inputs[0])[0].isfinite().all()
    with pytest.raises(ValueError, match=r"\[5, points, 2\], got \[4, 7, 2\]"):
        model(inputs, points[:4])


def test_predict_and_evaluate_take_own_points_or_shared_ones(tmp_path, run, refused, scattered):
    points = np.where(np.arange(9) < [[9], [4], [7]], GRID[:27].reshape(3, 9), np.nan)
    truth = solution(F[:3], points)
    np.savez(tmp_path / "new.npz", f=F[:3], x=points, grid=GRID, u=truth * np.array([[1.01], [1.02], [1.06]]))
    data = "--model_path", scattered, "--data_path", tmp_path / "new.npz"
    run("predict", *data, "--output_file", tmp_path / "own.npz")
    np.testing.assert_allclose(np.load(tmp_path / "own.npz")["u"], truth, atol=0.02)
    np.testing.assert_array_equal(np.load(tmp_path / "own.npz")["points"][:, :, 0], points)
    flags = "predict", *data, "--output_file", tmp_path / "shared.npz", "--points", "grid"
    assert "pass --points_layout shared" in refused(*flags, "--points_layout", "own")
    run(*flags)
    np.testing.assert_allclose(np.load(tmp_path / "shared.npz")["u"], solution(F[:3], GRID), atol=0.02)
    run("evaluate", *data, "--split", "all", "--output_path", tmp_path / "out")
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["relative_l2"] == pytest.approx((1 / 101 + 2 / 102 + 6 / 106) / 3, rel=0.01)


def test_predict_says_how_it_read_points_that_fit_two_layouts(tmp_path, run, trained, arrays, operator, capsys):
    points = np.random.default_rng(0).random((3, 5, 2))
    a, b = arrays["a"][:3], arrays["b"][:3]
    np.savez(tmp_path / "new.npz", a=a, b=b, x=points)
    flags = "predict", "--model_path", trained, "--data_path", tmp_path / "new.npz", "--output_file"
    run(*flags, tmp_path / "shared.npz")
    assert "pass --points_layout own" in capsys.readouterr().out
    assert np.load(tmp_path / "shared.npz")["q"].shape == (3, 3, 5)
    run(*flags, tmp_path / "own.npz", "--points_layout", "own")
    truth = [operator(a, b, points[row])[row, :, 1] for row in range(3)]
    np.testing.assert_allclose(np.load(tmp_path / "own.npz")["q"], truth, rtol=0.03)
