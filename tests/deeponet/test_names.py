"""Inputs, fields and coordinates go by their names, and none is lost."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch

import deeponet
from deeponet.data.arrays import ArrayFile
from deeponet.model.checkpoint import load_with_record

T = np.linspace(0, 1, 4)
X = np.linspace(0, 3, 4)
A, B = np.random.default_rng(0).uniform(-1, 1, (2, 30, 1)) * np.linspace(1, 2, 3)
P = A[:, :1, None] * T[:, None] + B[:, :1, None] * X  # [samples, t, x]; linear, so the model is exact
Q = 5 + A[:, :1, None] * X - B[:, :1, None] * T[:, None]
GRID = {"a": A, "b": B, "p": P, "q": Q, "t": T, "x": X}
NAMES = "--inputs", "a", "b", "--outputs", "p", "q", "--points", "t", "x"


def train(run, folder, arrays, *flags):
    """Two steps on `arrays`, which are saved in the run's folder."""
    np.savez(folder / "data.npz", **arrays)
    sizes = "--hidden", 2, "--ntraining_steps", 2, "--device", "cpu"
    run("train", "custom", "--data_path", folder / "data.npz", "--model_path", folder, *sizes, *flags)
    return folder


ADDED_IN_VERSION = {
    2: ("coordinates", "spans", "span", "span_gap"),
    3: ("points_layout", "points_shape", "deviations", "noise"),
}


def as_version(path, version):
    """Take from a model's file, or a run's state, what later versions added."""
    added = {key for later, keys in ADDED_IN_VERSION.items() if later > version for key in keys}
    content = torch.load(path)
    for model in [content] if "weights" in content else [content["model"], content["best"]]:
        for part in ("layout", "weights"):
            model[part] = {key: value for key, value in model[part].items() if key.split(".")[-1] not in added}
    if version < 3:
        del content["record"]["settings"]["points_layout"]
    torch.save(content | {"format_version": version}, path)


@pytest.fixture(scope="module", params=[1, 2, 3], ids="version {}".format)
def on_grid(request, tmp_path_factory, run):
    """A run on a square grid of (t, x), where shapes cannot show a wrong order."""
    folder = train(run, tmp_path_factory.mktemp("grid"), GRID, *NAMES)
    as_version(folder / "model.pt", request.param)
    as_version(folder / "train_state.pt", request.param)
    return folder


def predicted(run, folder, path, *flags):
    run("predict", "--model_path", folder, "--output_file", path, *flags)
    file = ArrayFile(path)
    return {name: file.read(name) for name in file.names if name != "deeponet_format_version"}


def test_predict_matches_a_grids_axes_by_name(tmp_path, run, on_grid):
    result = predicted(run, on_grid, tmp_path / "out.npz", "--points", "x", "t")
    np.testing.assert_allclose(result["p"], P.transpose(0, 2, 1), atol=1e-5)
    assert result["points"][3, 0].tolist() == [X[3], T[0]]


def test_predict_matches_inputs_by_name_and_writes_the_fields_asked_for(tmp_path, run, refused, on_grid):
    result = predicted(run, on_grid, tmp_path / "out.npz", "--inputs", "b", "a", "--outputs", "q")
    assert set(result) == {"points", "q"}
    np.testing.assert_allclose(result["q"], Q, atol=1e-5)
    flags = "predict", "--model_path", on_grid, "--output_file", tmp_path / "no.npz"
    assert "fields ['p', 'q'], and --outputs gives ['r']" in refused(*flags, "--outputs", "r")


@pytest.mark.parametrize(
    ("other_names", "advice", "followed"),
    [
        (["--points", "x", "time"], "--points t=ARRAY x=ARRAY", ["--points", "t=time", "x"]),
        (["--points", "nodes"], "--points t+x=ARRAY", ["--points", "x+t=nodes"]),
        (["--inputs", "b", "first"], "--inputs a=ARRAY b=ARRAY", ["--inputs", "b", "a=first"]),
    ],
)
def test_other_names_are_refused_with_advice_that_works(tmp_path, run, refused, on_grid, other_names, advice, followed):
    nodes = np.stack(np.meshgrid(X, T), axis=2)  # [t, x, (x, t)]
    np.savez(tmp_path / "new.npz", **GRID, time=T, nodes=nodes, first=A)
    data = "--data_path", tmp_path / "new.npz"
    flags = "predict", "--model_path", on_grid, "--output_file", tmp_path / "out.npz"
    assert advice in refused(*flags, *data, *other_names)
    np.testing.assert_allclose(predicted(run, on_grid, tmp_path / "out.npz", *data, *followed)["p"], P, atol=1e-5)


@pytest.mark.parametrize("data", ["of training", "transposed"])
def test_evaluate_matches_all_names(tmp_path, run, on_grid, capsys, data):
    flags = ["--points", "x", "t"]
    if data == "transposed":
        np.savez(tmp_path / "new.npz", **GRID | {"p": P.transpose(0, 2, 1), "q": Q.transpose(0, 2, 1), "spare": X})
        flags += ["--data_path", tmp_path / "new.npz", "--inputs", "b", "a", "--outputs", "q", "p"]
    run("evaluate", "--model_path", on_grid, "--output_path", tmp_path / "out", *flags)
    errors = json.loads((tmp_path / "out" / "metrics.json").read_text())["fields"]
    assert errors == pytest.approx({"p": 0, "q": 0}, abs=1e-5)
    assert ("new.npz: spare" in capsys.readouterr().out) == (data == "transposed")


def test_python_takes_inputs_and_coordinates_by_name(on_grid):
    model = deeponet.load(on_grid)
    assert model.coordinates == ["t", "x"]
    np.testing.assert_allclose(model({"b": B, "a": A}, {"x": X, "t": T})[..., 0], P.diagonal(0, 1, 2), atol=1e-5)
    with pytest.raises(ValueError, match=r"points \['t', 'x'\], and got \['x', 'y'\]"):
        model([A, B], {"x": X, "y": T})


def test_a_run_goes_on_with_its_names_in_any_order_but_not_with_others(tmp_path, run, refused, on_grid):
    folder = shutil.copytree(on_grid, tmp_path / "run")
    flags = "train", "custom", "--model_path", folder, "--resume", "--ntraining_steps", 4, "--device", "cpu"
    assert "points was ['t', 'x'], not ['x', 'y']" in refused(*flags, "--points", "x", "y")
    run(*flags, "--inputs", "b", "a", "--outputs", "q", "p", "--points", "x", "t")
    model, record = load_with_record(folder)
    assert record["step"] == 4 and model.coordinates == ["t", "x"]
    np.testing.assert_allclose(model([A, B], np.column_stack([T, X]))[..., 0], P.diagonal(0, 1, 2), atol=1e-5)


AWKWARD = ["u-x", "u_x", "points", "\N{GREEK SMALL LETTER SIGMA}", "_e", "flow/v", "file", "Re=9", "points_2"]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, run):
    """A run whose field number k is k times the first."""
    folder = tmp_path_factory.mktemp("awkward")
    fields = {name: number * P[:, 1] for number, name in enumerate(AWKWARD, start=1)}
    path = folder / "data.h5"
    with h5py.File(path, "w") as file:
        file.update({"a": A, "b": B, "x": X} | fields)
    sizes = "--hidden", 2, "--ntraining_steps", 2, "--device", "cpu"
    run("train", "custom", "--data_path", path, "--model_path", folder, *NAMES[:4], *AWKWARD, *sizes)
    return folder


@pytest.mark.parametrize(
    ("suffix", "stored"),
    [
        (".npz", ["u-x", "u_x", "points_3", AWKWARD[3], "_e", "flow_v", "file", "Re=9", "points_2"]),
        (".h5", ["u-x", "u_x", "points_3", AWKWARD[3], "_e", "flow_v", "file", "Re=9", "points_2"]),
        (".mat", ["u_x_2", "u_x", "points_3", "sigma", "x_e", "flow_v", "file", "Re_9", "points_2"]),
    ],
)
def test_every_field_is_written_whatever_its_name(tmp_path, run, awkward, capsys, suffix, stored):
    result = predicted(run, awkward, tmp_path / f"out{suffix}")
    assert set(result) == {"points", *stored}
    np.testing.assert_array_equal(result["points"].ravel(), X)
    for number, name in enumerate(stored, start=1):
        np.testing.assert_allclose(result[name], number * P[:, 1], atol=1e-4)
    assert "points (as points_3)" in capsys.readouterr().out


def test_an_export_keeps_the_names(tmp_path, run, awkward):
    run("export", "--model_path", awkward, "--output_file", tmp_path / "export.pt")
    export = torch.jit.load(tmp_path / "export.pt")
    assert (export.fields, export.coordinates) == (AWKWARD, ["x"])


def test_numbered_fields_do_not_replace_an_array_of_that_name(tmp_path, run):
    arrays = GRID | {"u": np.stack([P, 2 * P], axis=3), "u_0": Q}
    train(run, tmp_path, arrays, *NAMES, "--outputs", "u", "u_0")
    result = predicted(run, tmp_path, tmp_path / "out.npz")
    assert set(result) == {"points", "u[0]", "u[1]", "u_0"}
    np.testing.assert_allclose([result["u[0]"], result["u[1]"], result["u_0"]], [P, 2 * P, Q], atol=1e-5)
