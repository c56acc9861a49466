"""Datasets whose trajectories have their own solids, and training on them."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

import gns_kan
from gns_kan.boundary.boundary import Boundary
from gns_kan.commands import main
from gns_kan.mpm.families import FAMILIES, random_scene
from gns_kan.mpm.generation import generate
from gns_kan.rollout.files import read_rollout
from gns_kan.runtime.errors import InputError


@pytest.fixture(scope="module")
def soil(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "soil"
    generate(folder, "soil-2d", train=3, valid=1, test=1, seed=3)
    return folder


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_family_s_scenes_start_outside_their_solids_and_are_decided_by_their_seed(kind):
    for seed in range(12):
        scene, again = (random_scene(FAMILIES[kind], np.random.default_rng(seed)) for _ in range(2))
        positions = scene.initial_particles(0).origin
        np.testing.assert_array_equal(positions, again.initial_particles(0).origin)
        assert Boundary([scene.solids], 1).distances(positions).min() > -0.1
        assert len(np.unique(np.floor(positions), axis=0)) == len(positions)


def test_the_stored_forces_balance_the_stored_motion(soil):
    for trajectory in gns_kan.Dataset(soil).split("train"):
        masses = trajectory.material[:, 2].astype(float)
        momenta = masses @ np.diff(np.asarray(trajectory.positions, float), axis=0) / 0.4
        impulse = 0.4 * (trajectory.forces[2:-1].sum(axis=(0, 1)) + trajectory.forces[-1].sum(axis=0) / 2)
        weight = masses.sum() * 0.4 * (len(momenta) - 1) * np.array([0, -1])
        np.testing.assert_allclose(momenta[-1] - momenta[0], weight - impulse, atol=0.02 * abs(weight[1]))
        for frame in (1, len(trajectory.positions) - 1):
            assert Boundary([trajectory.solids], 1).distances(trajectory.positions[frame], frame).min() > -1e-2


def test_training_on_solids_learns_forces_and_goes_through_every_command(soil, tmp_path):
    flags = {"frames_per_step": 2, "batch_size": 2, "validation_interval": 0}
    simulator = gns_kan.Trainer(soil, tmp_path / "run", "fast", ntraining_steps=150, **flags).fit()
    assert simulator.sees_solids and simulator.calibration.metadata.scalable
    source = [f"--data_path={soil}", f"--model_path={tmp_path / 'run'}"]
    assert main(["rollout", *source, "--split=train", "--render", f"--output_path={tmp_path}"]) == 0
    rollout = read_rollout(tmp_path / "rollout_ex0.h5")
    last = len(rollout.truth.positions) - 1
    assert Boundary([rollout.predicted.solids], 1).distances(rollout.predicted.positions[last], last).min() > -1e-2
    predicted, true = (run.fields["stress"][6][:, 1] for run in (rollout.predicted, rollout.truth))
    assert np.corrcoef(predicted, true)[0, 1] > 0.7
    assert main(["evaluate", *source, f"--output_path={tmp_path / 'report'}"]) == 0
    assert main(["inspect", str(soil), f"--output_file={tmp_path / 'data.png'}"]) == 0


def test_fine_tuning_a_packaged_model_drops_its_error_bar(soil, tmp_path):
    flags = {"ntraining_steps": 2, "batch_size": 1, "validation_interval": 0, "lr_init": 1e-6}
    tuned, packaged = (
        gns_kan.Trainer(soil, tmp_path, "fast", init_from="soil-2d", **flags).fit(),
        gns_kan.load("soil-2d"),
    )
    assert packaged.calibration.track_record and tuned.calibration.track_record is None
    torch.testing.assert_close(tuned.state_dict(), packaged.state_dict(), atol=1e-4, rtol=0)


def test_what_would_leave_the_solids_out_is_refused(soil, tmp_path):
    with pytest.raises(InputError, match="only the grid graph sees"):
        gns_kan.Trainer(soil, tmp_path / "run", "small").fit()
    with pytest.raises(InputError, match="takes no --frames"):
        generate(tmp_path / "data", "water-2d", frames=50)
    assert main(["convert", str(soil), f"--output_path={tmp_path / 'copy'}"]) == 1
    simulator = gns_kan.load("soil-2d")
    simulator.calibration = replace(
        simulator.calibration, metadata=replace(simulator.calibration.metadata, has_solids=False)
    )
    with pytest.raises(InputError, match="which the model does not see"):
        gns_kan.evaluate(simulator, soil)


@pytest.mark.parametrize("damage", ["shape", "step", "forces"])
def test_a_damaged_solid_is_refused(soil, tmp_path, damage):
    folder = shutil.copytree(soil, tmp_path / "copy")
    with h5py.File(folder / "test.h5", "r+") as file:
        group = file["trajectory_0"]
        attributes = dict(group["solids/0"].attrs)
        if damage == "shape":
            del group["solids/0"]
            group.create_dataset("solids/0", data=np.zeros((1, 7), "f4")).attrs.update(attributes)
        elif damage == "step":
            group["solids/0"].attrs["grid"] = np.zeros((3, 2))
        else:
            del group["forces"]
    with pytest.raises(InputError, match=r"test\.h5, trajectory_0: (solids/0|forces) is no"):
        gns_kan.Dataset(folder).split("test")
