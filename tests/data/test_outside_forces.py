from dataclasses import replace

import numpy as np
import pytest

from gns_kan.data.dataset import Dataset
from gns_kan.data.outside_forces import find_outside_forces
from gns_kan.data.statistics import gravity_per_frame, motion_statistics
from gns_kan.data.trajectory import Trajectory
from gns_kan.mpm.generation import generate
from tests import helpers
from tools import benchmark_forces as blocks


def evidence(folder):
    data = Dataset(folder)
    found = find_outside_forces(data.split("train"), data.metadata, gravity_per_frame([], data.metadata))
    return found.depends_on, found.in_free_flight


@pytest.mark.parametrize("setting", blocks.SETTINGS)
def test_drag_needs_the_velocity_and_a_rotating_frame_the_position_too(tmp_path, setting):
    assert evidence(blocks.write(tmp_path / "drag", "drag", setting, train=6)) == ("velocity", setting != "bed")
    assert evidence(blocks.write(tmp_path / "rotation", "rotation", setting, train=6)) == ("position", setting != "bed")


@pytest.mark.parametrize("setting", blocks.SETTINGS)
def test_gravity_is_no_outside_force(tmp_path, monkeypatch, setting):
    monkeypatch.setattr(blocks, "DRAG", 0.0)
    found = evidence(blocks.write(tmp_path / "data", "drag", setting, train=6))
    assert found == ("nothing", setting != "bed")


def test_a_periodic_flow_whose_forces_sum_to_zero_is_not_taken_to_be_free_of_them():
    start = (np.indices((30, 30)).reshape(2, -1).T + 0.5) / 30
    push = 1e-5 * np.sin(2 * np.pi * start[:, [1]]) * [1, 0]
    flow = Trajectory.checked("flow", (start + push * np.arange(30)[:, None, None] ** 2 / 2) % 1, 5)
    metadata = helpers.metadata(radius=0.04, periodic=[True, True], acc_std=[7e-6, 0], vel_std=[1e-4, 0])
    assert find_outside_forces([flow], metadata, np.zeros(2)).depends_on == "position"


def test_a_collapse_without_free_flight_keeps_the_symmetries(tmp_path):
    generate(tmp_path / "columns", "columns", train=4, valid=0, test=0, frames=100)
    assert evidence(tmp_path / "columns") == ("nothing", False)


@pytest.mark.parametrize(("stride", "digits"), [(16, 15), (1, 4)])
def test_neither_impacts_between_frames_nor_rounding_pass_for_outside_forces(tmp_path, stride, digits):
    generate(tmp_path / "sand", train=12, valid=0, test=0, frames=120)
    data = Dataset(tmp_path / "sand", frame_stride=stride)
    runs = [replace(run, positions=run.positions.round(digits)) for run in data.split("train")]
    metadata = replace(data.metadata, **motion_statistics(runs))
    assert not find_outside_forces(runs, metadata, gravity_per_frame([], metadata)).shown


def test_sand_from_another_solver_has_none(shared):
    assert evidence(shared / "sand2d") == ("nothing", True)


@pytest.mark.parametrize("floor", ["wall", "particles"])
def test_the_friction_on_a_sliding_block_is_not_taken_for_gravity(floor):
    block = (np.indices((8, 8)).reshape(2, -1).T + 0.5) * 0.02 + [0.2, 0.0]
    time = np.arange(20)[:, None, None]
    positions = block + [0.02, 0] * time + [-4e-4, 0] * time**2 / 2
    ground = np.column_stack([np.arange(0, 1, 0.02), np.full(50, -0.01)])
    positions = np.concatenate([positions, np.broadcast_to(ground, (20, 50, 2))], axis=1)
    sliding = Trajectory.checked("block", positions, [6] * 64 + [3] * 50)
    metadata = helpers.metadata(radius=0.035, bounds=[[0, 1], [-1, 1]])
    if floor == "wall":
        sliding, metadata = Trajectory.checked("block", positions[:, :64], 6), replace(metadata, bounds=[[0, 1]] * 2)
    assert gravity_per_frame([sliding], metadata) is None
