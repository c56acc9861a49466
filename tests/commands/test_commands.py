import json
import pickle
import subprocess
import sys
from functools import partial

import h5py
import numpy as np
import pytest

from gns_kan.commands import COMMANDS, main
from gns_kan.data.dataset import Dataset
from gns_kan.model.folder import PACKAGED
from gns_kan.mpm.generation import generate
from tests.helpers import TINY_FLAGS


@pytest.fixture(scope="module")
def trained(sand, tmp_path_factory):
    """The flags that name a model and its data."""
    flags = [f"--data_path={sand}", f"--model_path={tmp_path_factory.mktemp('models')}"]
    assert main(["train", *flags, *TINY_FLAGS, "--ntraining_steps=4", "--validation_interval=0"]) == 0
    return flags


def test_rollout_evaluate_and_the_geoelements_modes_agree(trained, tmp_path, capsys):
    flags = [*trained, "--model-file", "latest", f"--output_path={tmp_path}"]
    assert main(["rollout", *flags]) == main(["train", "--mode", "rollout", "--use_kan=1", *flags]) == 0
    assert main(["evaluate", *flags]) == 0
    errors = []
    for index in range(2):
        saved = pickle.loads((tmp_path / f"rollout_ex{index}.pkl").read_bytes())
        with h5py.File(tmp_path / f"rollout_ex{index}.h5") as file:
            np.testing.assert_allclose(file["predicted_rollout"], saved["predicted_rollout"], atol=1e-5)
        errors.append(np.mean((saved["predicted_rollout"] - saved["ground_truth_rollout"]) ** 2))
    assert json.loads((tmp_path / "metrics.json").read_text())["rollout_mse"] == pytest.approx(
        np.mean(errors), rel=1e-3
    )

    assert main(["evaluate", *flags, "--split=valid", "--overwrite=true"]) == 0
    capsys.readouterr()
    assert main(["train", "--mode=valid", *trained]) == 0
    printed = float(capsys.readouterr().out.split()[-1])
    assert printed == pytest.approx(json.loads((tmp_path / "metrics.json").read_text())["rollout_mse"], rel=2e-3)


@pytest.mark.parametrize(
    ("command", "file"), [("rollout", "rollout_ex1.h5"), ("evaluate", "report.html"), ("export", "a.pt")]
)
def test_output_is_not_replaced_unasked(trained, tmp_path, capsys, command, file):
    (tmp_path / file).write_text("mine")
    target = f"--output_file={tmp_path / file}" if command == "export" else f"--output_path={tmp_path}"
    assert main([command, *trained, target]) == 1
    assert f"{file} exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert main([command, *trained, target, "--overwrite", "true"]) == 0
    assert (tmp_path / file).stat().st_size > 1000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --data_path nowhere", "nowhere: not a folder"),
        ("train --batch_size 0", "--batch_size must be above 0"),
        ("train --lr_init fast", "lr_init"),
        ("train --batch 2", "--batch"),
        ("train --preset huge", "preset"),
        ("train --config nothing.yaml", "nothing.yaml"),
        ("train --cuda_device_number 99", "GPU 99"),
        ("generate", "name the kind: sand"),
        ("rollout", "--data_path is missing"),
        ("export", "models: holds no model-<step>.pt"),
        ("generate lava", "lava"),
        ("generate ramps --dim 3", "2D only"),
        ("generate columns --friction_range [40,20]", "--friction_range must be"),
        ("generate sand --friction_angle 90", "--friction_angle must be"),
    ],
)
def test_bad_input_gets_one_line(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_running_out_of_memory_gets_one_line(sand, tmp_path, capsys):
    assert main(["train", f"--data_path={sand}", f"--model_path={tmp_path}", f"--latent_size={10**14}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "out of memory" in line


def test_help_describes_the_flags_and_imports_no_torch():
    code = f"""
import contextlib, sys
from gns_kan.commands import main
import gns_kan.rollout.__main__, gns_kan.train.__main__
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {{"torch", "numba", "matplotlib"}} & set(sys.modules)
"""
    assert "Rounds of message passing. [10]" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_compare_trains_at_both_budgets_loads_and_does_no_run_twice(trained, sand, tmp_path):
    (tmp_path / "mine.yaml").write_text("preset: mlp-128\n")
    models = ["small:kan", str(tmp_path / "mine.yaml"), loaded := trained[1].partition("=")[2]]
    flags = ["compare", "--models", *models, f"--data_path={sand}", f"--output_path={tmp_path}", *TINY_FLAGS]
    flags += ["--ntraining_steps=3", "--max_minutes=0.003", "--seeds=2", "--validation_interval=0"]
    assert main(flags) == 0
    first = json.loads((tmp_path / "compare.json").read_text())["budgets"]
    assert list(first) == ["As loaded", "Equal steps: 3", "Equal time: 0.003 min"]
    assert first["As loaded"][loaded]["steps"]["median"] == 4
    errors = [
        json.loads(file.read_text())["rollout_mse"] for file in tmp_path.glob("ntraining*/small-kan/*/metrics.json")
    ]
    spread = first["Equal steps: 3"]["small:kan"]["rollout_mse"]
    assert spread["min"] == min(errors) < max(errors) == spread["max"]
    stamps = [file.stat().st_mtime_ns for file in tmp_path.glob("*/*/*/*.*t")]
    assert (main(flags), main([*flags, "--overwrite"])) == (1, 0)
    assert [file.stat().st_mtime_ns for file in tmp_path.glob("*/*/*/*.*t")] == stamps
    assert json.loads((tmp_path / "compare.json").read_text())["budgets"] == first


def test_the_demo_ends_by_naming_its_report(tmp_path, monkeypatch, capsys):
    small = {"train": 2, "valid": 1, "test": 1, "frames": 12, "cells": 12}
    monkeypatch.setattr("gns_kan.workflows.demo.generate", partial(generate, **small))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    assert main(["demo", "--max_minutes=0.02", "--device=cpu"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].endswith(str(tmp_path / "demo-2" / "report.html"))
    for file in ("kan/simulator.pt", "mlp/rollouts/rollout_ex0.h5", "mlp/metrics.json", "report.html"):
        assert (tmp_path / "demo-2" / file).stat().st_size > 0


def test_the_pretrained_model_is_small_and_beats_free_flight_on_new_scenes(tmp_path):
    assert max(file.stat().st_size for file in PACKAGED.values()) < 1.5e6
    assert main(["demo", "--pretrained", f"--output_path={tmp_path / 'demo'}", "--device=cpu"]) == 0
    dataset, flights = Dataset(tmp_path / "demo" / "sand"), []
    for scene in dataset.split("test"):
        truth = scene.positions
        steps = np.arange(1, len(truth) - 5)[:, None, None]
        fall = np.array([0, -9.81]) * 0.0025**2 * steps * (steps + 1) / 2
        flights.append(np.mean((np.clip(truth[5] + (truth[5] - truth[4]) * steps + fall, 0, 0.5) - truth[6:]) ** 2))
    assert json.loads((tmp_path / "demo/pretrained/metrics.json").read_text())["rollout_mse"] < np.mean(flights) / 4
    assert (tmp_path / "demo/pretrained/rollout_ex2.gif").stat().st_size > 0
