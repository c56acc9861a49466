"""The preset `fast`, from its data to its commands."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator

import gns_kan
from gns_kan.commands import main
from gns_kan.data.dataset import write_dataset
from gns_kan.data.state import new_state
from gns_kan.data.statistics import motion_statistics
from gns_kan.mpm.generation import generate
from gns_kan.rollout import rollout, rollout_fields
from gns_kan.train.grid_penalties import density_errors
from gns_kan.train.mirroring import mirror_axes
from tests import helpers
from tests.train.runs import TRAIN, curve, events, run, weights


def flags(data, folder, *more):
    return ["--preset=fast", "--device=cpu", f"--data_path={data}", f"--model_path={folder}", *more]


def rewritten(source, path, change=lambda trajectory: trajectory, **metadata):
    data = gns_kan.Dataset(source)
    splits = {name: [change(trajectory) for trajectory in data.split(name)] for name in ("train", "test")}
    write_dataset(path, splits, replace(data.metadata, **motion_statistics(splits["train"]) | metadata))
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a short run on sand with a friction feature and a pressure."""
    folder = tmp_path_factory.mktemp("fast")
    scenes = {"train": 8, "valid": 1, "test": 3, "frames": 48, "cells": 12, "dt": 0.01}
    generate(folder / "sand", "columns", output_fields=["pressure"], **scenes)
    assert main(["train", *flags(folder / "sand", folder, "--ntraining_steps=600", "--batch_size=4")]) == 0
    return folder


def test_it_learns_motion_and_pressure(trained):
    data = gns_kan.Dataset(trained / "sand")
    model = gns_kan.load(trained / "model-600.pt")
    errors = []
    for truth in data.split("test"):
        found = rollout_fields(model, *helpers.first_frames(truth)[:2], 42, truth.material)
        pairs = (found["positions"].numpy(), truth.positions[5]), (found["pressure"][-1].numpy(), 0)
        true = truth.positions[6:], truth.fields["pressure"][-1]
        errors.append(
            [[np.square(guess - values).mean() for guess in pair] for pair, values in zip(pairs, true, strict=True)]
        )
    (motion, frozen), (pressure, no_pressure) = np.mean(errors, axis=0)
    assert motion < 0.1 * frozen and pressure < 0.2 * no_pressure
    assert {"train/loss", "valid/rollout_mse", "valid/one_step_mse"} <= set(events(trained).Tags()["scalars"])


def test_the_commands_take_it(trained, tmp_path, capsys):
    model = f"--model_file={trained / 'model-600.pt'}"
    text = "bodies: {a: {box: {x: [0, 0.15], y: [0, 0.2]}}}\n"
    text += "inlets: {b: {box: {x: [0.3, 0.35], y: [0.3, 0.35]}, velocity: [0, -1]}}"
    scene = f"--scene={helpers.scene_file(tmp_path, text)}"
    assert main(["inspect", str(trained / "model-600.pt")]) == 0
    assert "grid graph" in capsys.readouterr().out
    assert main(["evaluate", model, f"--data_path={trained / 'sand'}", f"--output_path={tmp_path / 'report'}"]) == 0
    assert main(["rollout", model, scene, "--steps=15", f"--output_path={tmp_path / 'rollout'}"]) == 0
    ensemble = ["--vary=sand.friction_angle=22:42", "--samples=4", "--steps=30", f"--output_path={tmp_path / 'many'}"]
    assert main(["ensemble", model, scene, *ensemble]) == 0
    assert json.loads((tmp_path / "many" / "ensemble.json").read_text())


def test_it_resumes_exactly_and_two_ranks_equal_one(sand, tmp_path):
    recipe = ["--optimizer=adam", "--lr_init=1e-4", "--lr_decay=0.1", "--batch_size=4", "--validation_interval=0"]
    for folder, steps in ("whole", 12), ("broken", 6), ("broken", 12):
        assert main(["train", *flags(sand, tmp_path / folder, *recipe, f"--ntraining_steps={steps}")]) == 0
    two = run(*TRAIN, *flags(sand, tmp_path / "two", *recipe, "--ntraining_steps=12", "--batch_size=2", "--n_gpus=2"))
    assert two.returncode == 0, two.stderr
    whole, broken, shared = (weights(tmp_path / name / "model-12.pt") for name in ("whole", "broken", "two"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)
    torch.testing.assert_close(shared, whole, rtol=0, atol=2e-5)
    np.testing.assert_allclose(curve(tmp_path / "two"), curve(tmp_path / "whole"), rtol=1e-3)


def test_metres_and_millimetres_give_the_same_model(sand, tmp_path):
    metadata = gns_kan.Dataset(sand).metadata
    scaled = {
        name: (1024 * np.array(getattr(metadata, name))).tolist() for name in ("bounds", "radius", "spacing", "gravity")
    }
    rewritten(sand, tmp_path / "m")
    rewritten(sand, tmp_path / "mm", lambda run: replace(run, positions=1024 * run.positions), **scaled)
    models = [
        gns_kan.Trainer(tmp_path / unit, tmp_path / f"in {unit}", "fast", ntraining_steps=8).fit()
        for unit in ("m", "mm")
    ]
    assert models[1].architecture == replace(models[0].architecture, cell_size=1024 * models[0].architecture.cell_size)
    torch.testing.assert_close(models[1].state_dict(), models[0].state_dict())


def test_bodies_that_move_by_themselves_turn_exact_flight_off(tmp_path):
    """A gas that expands from rest, with its centre in free fall."""
    lattice = 0.45 + 0.01 * np.indices((10, 10)).reshape(2, -1).T
    times = np.maximum(np.arange(40) - 1, 0)[:, None, None]
    for name, expansion in {"solid": 0, "gas": 1e-3}.items():
        positions = lattice + (lattice - 0.495) * expansion * times**2
        runs = [replace(helpers.trajectory(100), positions=positions + np.arange(40)[:, None, None] * 1e-3)]
        metadata = helpers.metadata(radius=0.02, gravity=[0.0, 0.0], **motion_statistics(runs))
        write_dataset(tmp_path / name, {"train": runs}, metadata)
        model = gns_kan.new_simulator(tmp_path / name, "fast", outside_forces=False)
        assert model.architecture.exact_flight == (name == "solid")


def test_fine_tuning_on_obstacles_starts_as_the_model_was(trained, tmp_path):
    generate(tmp_path / "mixed", "mixed", train=4, valid=0, test=0, frames=24, cells=12, dt=0.01, seed=3)
    before = gns_kan.load(trained / "model-600.pt")
    after = gns_kan.Trainer(
        tmp_path / "mixed", tmp_path / "run", "fast", init_from=before, ntraining_steps=1, lr_init=1e-12
    ).fit()
    assert "kinematic" in after.features.channels and after.features.width > before.features.width
    truth = gns_kan.Dataset(trained / "sand").split("test")[0]
    frames = [rollout(model, *helpers.first_frames(truth)[:2], 4, truth.material) for model in (before, after)]
    torch.testing.assert_close(*frames)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["--blocks=3"], "--blocks is a setting of the radius graph"),
        (["--unroll_steps=0"], "trains on rollouts alone"),
        (["--frames_per_step=1"], "--frames_per_step must be 2 to 64"),
        (["--frames_per_step=20"], "has 24 frames, too few for --unroll_steps 2 of 20 frames each"),
        (["--preset=small", "--levels=3"], "--levels is a setting of the grid graph"),
        (["--preset=small", "--network=grid_graph"], "--preset fast has the grid graph"),
        (["--init_from=pretrained"], "pretrained has the network radius_graph; pass --preset small or base"),
    ],
)
def test_settings_that_do_not_fit_are_refused(sand, tmp_path, capsys, given, cause):
    assert main(["train", *flags(sand, tmp_path, *given)]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("calibration", "metadata", "axes"),
    [
        ({"gravity": [0, 0, -1e-4]}, {}, [0, 1]),
        ({"gravity": [2e-5, -1e-4, 0]}, {}, [2]),
        ({"gravity": [0, -1e-4, 0]}, {"walls": [[True, False], [True, True], [False, False]]}, [2]),
        ({"gravity": [0, -1e-4, 0], "outside_forces_seen": True}, {}, []),
        ({}, {}, []),
    ],
)
def test_only_symmetric_axes_are_mirrored(calibration, metadata, axes):
    assert mirror_axes(helpers.simulator(helpers.metadata(3, **metadata), calibration).calibration) == axes


@pytest.mark.parametrize("mirror", [True, False])
def test_training_keeps_the_mirror_symmetry_unless_told_not_to(sand, tmp_path, mirror):
    model = gns_kan.Trainer(sand, tmp_path, "fast", ntraining_steps=10, mirror=mirror, validation_interval=0).fit()
    positions, types, _ = helpers.first_frames(gns_kan.Dataset(sand).split("test")[1])
    mirrored = lambda points: points * torch.tensor([-1, 1]) + torch.tensor([0.5, 0])  # noqa: E731
    gap = (mirrored(rollout(model, mirrored(positions), types, 18)) - rollout(model, positions, types, 18)).abs().max()
    assert gap < 1e-5 if mirror else gap > 1e-4


def test_a_model_whose_gates_are_all_closed_learns_to_move_again(sand, tmp_path):
    stuck = gns_kan.new_simulator(sand, "fast")
    with torch.no_grad():
        stuck.decoder.second[-1, 4:6] = 1.5
    positions, types, _ = helpers.first_frames(gns_kan.Dataset(sand).split("test")[1])
    assert torch.equal(rollout(stuck, positions, types, 18)[-1], positions[:, -1])
    model = gns_kan.Trainer(sand, tmp_path, "fast", init_from=stuck, ntraining_steps=40, validation_interval=0).fit()
    assert (rollout(model, positions, types, 18)[-1] - positions[:, -1]).abs().max() > 0.01


@pytest.mark.parametrize("flag", [{"precision": "bf16"}, {"checkpoint_activations": True}])
def test_flags_that_change_nothing(sand, tmp_path, flag):
    runs = [
        gns_kan.Trainer(sand, tmp_path / name, "fast", ntraining_steps=3, optimizer="adam", **flags).fit().state_dict()
        for name, flags in {"with": flag, "without": {}}.items()
    ]
    torch.testing.assert_close(*runs)


def test_the_density_error_by_scipy():
    features = helpers.simulator(**helpers.GRID | {"cell_size": 0.25}).features
    predicted, truth = torch.rand(2, 30, 2)
    batch = torch.arange(30) % 2
    state = new_state("cpu", predicted[:, None], torch.full((30,), 6), batch=batch)
    weights = (torch.arange(30) > 3).float()
    found = density_errors(features, state, truth, features.bounds.float(), weights)
    shares = RegularGridInterpolator([np.linspace(0, 1, 5)] * 2, np.eye(25).reshape(5, 5, 25))
    for scene in (0, 1):
        excess = (weights * (batch == scene)).numpy() @ (shares(predicted) - shares(truth))
        assert float(found[batch == scene].sum()) == pytest.approx(np.square(excess).sum() / 4, rel=1e-4)
