"""All of the data is used or named, and so are inputs that the training samples do not cover."""

import warnings

import numpy as np
import pytest
import torch
from scipy.io import savemat

import deeponet

X = np.linspace(0, 1, 12)
SIZES = "--hidden", 2, "--ntraining_steps", 2, "--device", "cpu"


def waves(number, count):
    """Samples of one sine, with amplitudes from -1 to 1."""
    return np.linspace(-1, 1, count)[:, None] * np.sin(number * np.pi * X)


def split_arrays(word, inputs):
    return {f"f_{word}": inputs, f"u_{word}": 2 * inputs + 1}


TRAIN = {"x": X} | split_arrays("train", waves(1, 40))


def test_arrays_named_vali_are_the_validation_split(tmp_path, run, capsys):
    savemat(tmp_path / "data.mat", TRAIN | split_arrays("vali", waves(1, 10)) | split_arrays("test", waves(1, 5)))
    run("train", "custom", "--data_path", tmp_path / "data.mat", "--model_path", tmp_path, *SIZES)
    printed = capsys.readouterr().out
    assert "40 training and 10 validation samples" in printed
    assert "Left out" not in printed and "Warning" not in printed


def test_arrays_that_are_not_used_are_named(tmp_path, run, capsys):
    np.savez(tmp_path / "data.npz", **TRAIN, **split_arrays("dev", waves(1, 9)), **split_arrays("test", waves(1, 5)))
    run("train", "custom", "--data_path", tmp_path / "data.npz", "--model_path", tmp_path, *SIZES)
    assert f"Left out of {tmp_path / 'data.npz'}: f_dev, u_dev\n" in capsys.readouterr().out
    np.savez(tmp_path / "new.npz", f=waves(1, 3), f_more=waves(1, 3), x=X)
    run("predict", "--model_path", tmp_path, "--data_path", tmp_path / "new.npz", "--output_file", tmp_path / "u.npz")
    assert f"Left out of {tmp_path / 'new.npz'}: f_more\n" in capsys.readouterr().out


def test_files_that_are_not_used_are_named(tmp_path, run, capsys):
    for name in ("train", "test", "holdout"):
        np.savez(tmp_path / f"{name}.npz", f=waves(1, 20), u=waves(1, 20), x=X, weights=X)
    run("train", "custom", "--data_path", tmp_path, "--model_path", tmp_path / "run", *SIZES)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Left out")]
    assert lines == [f"Left out of {tmp_path}: holdout.npz", f"Left out of {tmp_path / 'train.npz'}: weights"]


@pytest.mark.parametrize("preset", ["mlp", "mlp-shallow"])
def test_a_new_shape_within_the_training_range_is_named_in_every_use(tmp_path, run, capsys, preset):
    inputs = 0.5 * waves(1, 4)
    inputs[2] += 0.05 * np.sin(2 * np.pi * X)
    np.savez(tmp_path / "data.npz", **TRAIN, **split_arrays("test", inputs))
    model_path = "--model_path", tmp_path
    run("train", "custom", "--data_path", tmp_path / "data.npz", *model_path, "--preset", preset, *SIZES)
    finding = "1 of 4 samples of f lie outside the span of the training samples (counted from 0: 2)"
    for command in (["evaluate"], ["predict", "--output_file", tmp_path / "u.npz"]):
        run(*command, *model_path)
        assert capsys.readouterr().out.count(finding) == 1

    model = deeponet.load(tmp_path)
    points = torch.tensor(X[:, None])
    with pytest.warns(UserWarning) as caught:
        model([inputs], points)
    assert [(str(warning.message), warning.filename) for warning in caught] == [(finding, __file__)]
    run("export", *model_path, "--output_file", tmp_path / "export.pt")
    export = torch.jit.load(tmp_path / "export.pt")
    with pytest.warns(UserWarning, match="1 of 4 samples of f lie outside the span"):
        export([torch.tensor(inputs)], points)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model([waves(1, 7).astype(np.float32)], points)
        model.warns = False
        model([inputs], points)


def test_what_the_components_leave_of_ordinary_samples_is_not_named(tmp_path, run):
    rng = np.random.default_rng(0)
    rough = rng.standard_normal((300, 12)) * 0.7 ** np.arange(12)
    np.savez(tmp_path / "data.npz", f=rough[:200], u=rough[:200], x=X)
    run("train", "custom", "--data_path", tmp_path / "data.npz", "--model_path", tmp_path, "--components", 6, *SIZES)
    model = deeponet.load(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model([rough[200:]], X[:, None])
    with pytest.warns(UserWarning, match="1 of 1 samples of f lie outside the span"):
        model([2 * np.eye(12)[-1:]], X[:, None])


def test_the_reference_file_with_vali_and_a_new_shape(tmp_path, run, shared, capsys):
    path = shared / "inputs" / "operator_vali_and_new_shape" / "data.mat"
    run("train", "custom", "--data_path", path, "--model_path", tmp_path, *SIZES)
    run("evaluate", "--model_path", tmp_path)
    printed = capsys.readouterr().out
    assert "40 training and 10 validation samples" in printed
    assert "Warning: 10 of 10 samples of f lie outside the span" in printed


def test_a_run_that_drew_its_validation_samples_goes_on_with_those(tmp_path, run, capsys):
    """As one does that was begun before `vali` was read."""
    data = "--data_path", tmp_path / "data.npz", "--model_path", tmp_path
    np.savez(tmp_path / "data.npz", **TRAIN)
    run("train", "custom", *data, *SIZES)
    np.savez(tmp_path / "data.npz", **TRAIN, **split_arrays("vali", waves(1, 10)))
    run("train", "custom", *data, "--resume", "--ntraining_steps", 4)
    assert capsys.readouterr().out.count("36 training and 4 validation samples") == 2
