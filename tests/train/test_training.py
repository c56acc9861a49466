import errno
import json
import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import gns_kan
from gns_kan.commands import main
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.metadata import STATISTICS
from gns_kan.model.folder import find, saved_steps, validation_errors
from gns_kan.rollout import rollout
from gns_kan.train import validation
from tests.helpers import first_frames
from tests.train.runs import TRAIN, curve, flags, weights


def train(*arguments):
    return main(["train", *flags(*arguments)])


def moved(sand, folder, scale=1.0, offset=0.0):
    """The dataset in other coordinates, in float64."""
    data, old = Dataset(sand), Dataset(sand).metadata
    scaled = {name: (scale * np.array(getattr(old, name))).tolist() for name in (*STATISTICS, "gravity", "radius")}
    splits = {
        split: [replace(each, positions=scale * each.positions.astype(float) + offset) for each in data.split(split)]
        for split in ("train", "test")
    }
    write_dataset(folder, splits, replace(old, bounds=(scale * np.array(old.bounds) + offset).tolist(), **scaled), "h5")
    return folder


def test_the_same_command_goes_on_past_damage_and_another_run_is_refused(sand, tmp_path, capsys):
    data, run = shutil.copytree(sand, tmp_path / "data"), tmp_path / "run"
    command = [data, run, "--ntraining_steps=20", "--nsave_steps=10"]
    assert train(*command) == 0
    unbroken, losses = weights(run / "model-20.pt"), curve(run)
    assert train(*command, "--model_file=model-10.pt") == 1
    (run / "train_state-20.pt").write_bytes((run / "train_state-20.pt").read_bytes()[:-99])
    assert train(*command, "--model_file=latest", "--train_state_file=latest") == 0
    assert "Passing over step 20" in capsys.readouterr().out
    torch.testing.assert_close(weights(run / "model-20.pt"), unbroken, rtol=0, atol=0)
    assert curve(run) == losses
    starts = json.loads((run / "run.json").read_text())["starts"]
    assert [(each["step"], each["settings"]["blocks"]) for each in starts] == [(0, 2), (10, 2)]
    assert starts[0]["versions"]["torch"] == torch.__version__

    def refusal(*more):
        assert train(*command, *more) == 1
        return capsys.readouterr().err

    assert "blocks was 2, is 3" in refusal("--blocks=3")
    assert "seed was 0, is 1" in refusal("--seed=1")
    shutil.copy(data / "test.npz", data / "train.npz")
    assert "training data's checksum was" in refusal()
    fields = json.loads((data / "metadata.json").read_text())
    (data / "metadata.json").write_text(json.dumps(fields | {"default_connectivity_radius": 0.05}))
    assert "default_connectivity_radius was 0.04, is 0.05" in refusal()


def test_validation_picks_the_best_which_pruning_spares_and_a_signal_only_puts_it_off(sand, tmp_path, monkeypatch):
    errors = iter([3.0, 1.0, None, 2.0, 4.0, 5.0])
    monkeypatch.setattr(validation, "rollout_mse", lambda *_: next(errors) or os.kill(os.getpid(), signal.SIGTERM))
    monkeypatch.setattr(validation, "PICTURES", 0)
    more = ["--ntraining_steps=10", "--validation_interval=2", "--nsave_steps=3", "--keep_checkpoints=2"]
    assert (train(sand, tmp_path, *more), train(sand, tmp_path, *more)) == (143, 0)
    assert validation_errors(tmp_path) == dict(curve(tmp_path, "valid/rollout_mse")) == {2: 3, 4: 1, 6: 2, 8: 4, 10: 5}
    assert (saved_steps(tmp_path), find(tmp_path, "best").name) == ([4, 9, 10], "model-4.pt")


def test_a_run_of_steps_that_are_not_finite_stops_and_is_not_saved(sand, tmp_path, capsys):
    assert train(sand, tmp_path, "--ntraining_steps=2", "--optimizer=adam") == 0
    assert train(sand, tmp_path, "--optimizer=adam", "--lr_init=1e30", "--lr_decay=1", "--nsave_steps=5") == 1
    assert "steps 4 to 13 had no finite gradient; step 2 is the last saved" in capsys.readouterr().err
    assert saved_steps(tmp_path) == [2]


def test_a_full_disk_is_named_and_costs_no_checkpoint(sand, tmp_path, monkeypatch, capsys):
    def write_bytes(path, data, write=Path.write_bytes):
        write(path, data[: 99 if "model-4" in path.name else None])
        if "model-4" in path.name:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert train(sand, tmp_path, "--nsave_steps=2") == 1
    assert "model-4.pt cannot be written: No space left" in capsys.readouterr().err
    assert (find(tmp_path, "latest").name, list(tmp_path.glob(".*partial"))) == ("model-2.pt", [])


def test_metres_millimetres_and_survey_coordinates_give_the_same(sand, tmp_path):
    results = []
    for index, (scale, offset) in enumerate([(1, 0), (1000, 0), (1, 5e5)]):
        data, run = moved(sand, tmp_path / f"data{index}", scale, offset), tmp_path / f"run{index}"
        assert train(data, run, "--ntraining_steps=12") == 0
        scene = first_frames(Dataset(data).split("test")[0])
        results.append((rollout(gns_kan.load(run / "model-12.pt"), *scene[:2], 5) - offset) / scale)
    for other in results[1:]:
        torch.testing.assert_close(other, results[0], rtol=0, atol=1e-6)


def test_a_frame_stride_is_learned_and_rolled_out(sand, tmp_path):
    assert train(sand, tmp_path, "--ntraining_steps=2", "--frame_stride=3") == 0
    assert main(["rollout", f"--data_path={sand}", f"--model_path={tmp_path}", f"--output_path={tmp_path}"]) == 0
    data, trained = Dataset(sand), gns_kan.load(tmp_path / "model-2.pt").calibration.metadata
    with h5py.File(tmp_path / "rollout_ex0.h5") as file:
        np.testing.assert_array_equal(file["ground_truth_rollout"], data.split("test")[0].positions[18::3])
        assert json.loads(file.attrs["metadata"])["dt"] == trained.dt == pytest.approx(0.03)
    steps = np.concatenate([(each.positions[3:] - each.positions[:-3]).reshape(-1, 2) for each in data.split("train")])
    np.testing.assert_allclose(trained.vel_std, steps.std(0), rtol=1e-4)


def test_fine_tuning_starts_from_the_same_function_with_the_new_walls(sand, tmp_path, capsys):
    assert train(sand, tmp_path / "old", "--ntraining_steps=3") == 0
    more = [f"--init_from={tmp_path / 'old' / 'model-3.pt'}", "--ntraining_steps=1", "--lr_init=1e-12"]
    data = moved(sand, tmp_path / "data", scale=1.1)
    assert train(data, tmp_path / "new", *more, "--blocks=5") == 1
    assert "--blocks is 5" in capsys.readouterr().err
    assert train(data, tmp_path / "new", *more) == 0
    old, new = gns_kan.load(tmp_path / "old" / "model-3.pt"), gns_kan.load(tmp_path / "new" / "model-1.pt")
    torch.testing.assert_close(new.state_dict(), old.state_dict())
    torch.testing.assert_close(new.features.acceleration_std, old.features.acceleration_std)
    np.testing.assert_allclose(new.features.bounds, [[0, 0.55]] * 2)


def test_fine_tuning_a_geoelements_checkpoint(shared, tmp_path):
    source = shared / "parity" / "kan_branch"
    assert main(["convert", str(source), f"--output_path={tmp_path / 'data'}", "--split=train"]) == 0
    command = ["train", f"--data_path={tmp_path / 'data'}", f"--model_path={tmp_path}", "--ntraining_steps=2"]
    assert main([*command, f"--init_from={source / 'model-0.pt'}", "--edge_update=doubled", "--lr_init=1e-12"]) == 0
    scene = first_frames(Dataset(source).split("test")[0])
    before = gns_kan.load(source / "model-0.pt", source, edge_update="doubled")
    after = gns_kan.load(tmp_path / "model-2.pt")
    torch.testing.assert_close(after(*scene[:2]), before(*scene[:2]), rtol=0, atol=1e-6)


def test_without_data_it_trains_small_on_generated_sand_and_needs_no_compiler(tmp_path):
    command = [*TRAIN, "--ntraining_steps", "3", "--validation_interval", "0", "--device", "cpu"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, env=os.environ | {"PATH": "", "CXX": "none"})
    assert "training the small preset on generated sand" in output
    assert torch.load(tmp_path / "models" / "model-3.pt")["architecture"]["latent_size"] == 32
