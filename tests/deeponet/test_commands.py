import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import loadmat, savemat

import deeponet
from deeponet.data.settings import SAMPLES
from deeponet.model.checkpoint import load_with_record


def test_help_needs_no_torch():
    script = """
import sys
from contextlib import suppress
from deeponet.commands import COMMANDS, main
for name in COMMANDS:
    with suppress(SystemExit):
        main([name, "--help"])
print("torch" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "--ntraining_steps" in output and output.endswith("False\n")


def test_evaluate_gives_an_error_for_each_field_in_physical_units(tmp_path, run, refused, trained, arrays):
    flags = "evaluate", "--model_path", trained / "model.pt", "--output_path", tmp_path, "--split", "all"
    run(*flags)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    predicted = deeponet.load(trained)([arrays["a"], arrays["b"]], arrays["x"]).numpy()
    for index, name in enumerate("pq"):
        errors = np.linalg.norm(predicted[..., index] - arrays[name], axis=1) / np.linalg.norm(arrays[name], axis=1)
        assert metrics["fields"][name] == pytest.approx(errors.mean(), rel=1e-2)
    assert metrics["relative_l2"] == pytest.approx(metrics["fields"]["p"])  # as p is 1e8 times q
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("loss.png", "fields.png"))
    assert "exists" in refused(*flags)
    assert "outputs ['p', 'q'], and got ['q', 'r']" in refused(*flags, "--overwrite", "--outputs", "q", "r=p")


def test_predict_takes_one_matlab_sample_and_a_new_grid(tmp_path, run, refused, trained, arrays, operator, capsys):
    a, b, x, y = arrays["a"][:1], arrays["b"][:1], np.linspace(0, 1, 4), np.linspace(0, 2, 3)
    savemat(tmp_path / "new.mat", {"a": a.T, "b": b, "far": b + 99, "x": x, "y": y, "wide": 9 * y})
    flags = "predict", "--model_path", trained, "--data_path", tmp_path / "new.mat", "--output_file"
    run(*flags, tmp_path / "out.mat", "--points", "x", "y")
    result = loadmat(tmp_path / "out.mat")
    assert result["p"].shape == (1, 4, 3) and result["points"][3, 1].tolist() == [1, 1]
    np.testing.assert_allclose(result["q"].ravel(), operator(a, b, result["points"].reshape(-1, 2))[0, :, 1], rtol=0.03)
    assert "Warning" not in capsys.readouterr().out
    run(*flags, tmp_path / "far.h5", "--points", "x", "wide", "--inputs", "a", "b=far")
    printed = capsys.readouterr().out
    assert "1 of 1 samples of b lie far" in printed and "8 of 12 points lie outside" in printed

    assert "exists" in refused(*flags, tmp_path / "out.mat", "--points", "x", "y")
    assert "one of the command's inputs" in refused(*flags, tmp_path / "new.mat", "--points", "x", "y", "--overwrite")
    assert "points of 2 coordinates" in refused(*flags, tmp_path / "no.npz")
    assert "ends in .npz" in refused(*flags, tmp_path / "no.csv")
    assert "b=ARRAY" in refused(*flags, tmp_path / "no.npz", "--points", "x", "y", "--inputs", "a", "far")
    np.savez(tmp_path / "huge.npz", x=np.arange(1e5), y=np.arange(2e5))
    assert "the limit" in refused(
        *flags, tmp_path / "no.npz", "--points_path", tmp_path / "huge.npz", "--points", "x", "y"
    )


def test_export_never_replaces_the_model(tmp_path, run, refused, trained):
    run("export", "--model_path", trained, "--output_file", tmp_path / "export.pt")
    assert torch.jit.load(tmp_path / "export.pt").format_version == 1
    assert "inputs" in refused("export", "--model_path", trained, "--output_file", trained / "model.pt", "--overwrite")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train"], "name the problem"),
        (["train", "custom"], "--data_path"),
        (["train", "darcy1d", "--hidden", "-3"], "--hidden"),
        (["train", "darcy1d", "--data_path", "nowhere"], "nowhere: no such file"),
        (["generate", "burgers", "--train", "1e9"], "the limit"),
        (["evaluate"], "no such file"),
        (["reproduce", "--presets", "deep"], "--presets takes"),
    ],
)
def test_bad_flags_get_one_line_and_leave_nothing_behind(tmp_path, monkeypatch, refused, words, message):
    monkeypatch.chdir(tmp_path)
    assert message in refused(*words)
    assert not list(tmp_path.iterdir())


def test_the_example_config_trains(tmp_path, run, arrays):
    example = Path(__file__).parents[2] / "examples" / "deeponet.yaml"
    np.savez(tmp_path / "flow.npz", k=arrays["a"], f=arrays["b"], pressure=arrays["p"], nodes=arrays["x"])
    flags = "--data_path", tmp_path / "flow.npz", "--model_path", tmp_path, "--ntraining_steps", 1, "--hidden", 2
    run("train", "custom", "--config", example, *flags)
    assert deeponet.load(tmp_path).fields == ["pressure"]


def test_reproduce_marks_shortened_runs_beside_the_papers_figures(tmp_path, run, monkeypatch):
    monkeypatch.setitem(SAMPLES, "darcy1d", {"train": 8, "valid": 2, "test": 3})
    run(
        "reproduce",
        "--output_path",
        tmp_path,
        "--problems",
        "darcy1d",
        "--presets",
        "kan-shallow",
        "--max_minutes",
        1e-9,
    )
    metrics = json.loads((tmp_path / "darcy1d/kan-shallow/evaluation/metrics.json").read_text())
    page = (tmp_path / "results.md").read_text()
    assert f"| darcy1d | not run (2.89) | {100 * metrics['relative_l2']:.3g} * (0.39) |" in page
    assert f"{100 * metrics['noise']['5']:.3g} * (4.34)" in page and "| 1 of 100,000" in page
    model, _ = load_with_record(tmp_path / "darcy1d/kan-shallow")
    assert [(each.n_in, each.n_out, each.grid_size) for each in model.trunk.network.layers] == [
        (1, 3, 20),
        (3, 100, 20),
    ]
