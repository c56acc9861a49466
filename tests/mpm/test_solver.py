from itertools import islice

import numpy as np
import pytest

from gns_kan.boundary.solid import walls
from gns_kan.data.dataset import Dataset
from gns_kan.mpm.generation import generate
from gns_kan.mpm.settings import KINDS, Material
from gns_kan.mpm.solver import Particles, simulate
from gns_kan.runtime.errors import InputError
from gns_kan.scene.obstacles import Obstacle
from gns_kan.scene.sampling import sampled
from gns_kan.scene.shapes import Box, Line


def block(left, bottom, width, height, dim=2):
    """In cells. In 3D, it is 2 deep."""
    lattice = np.indices([width * 2, height * 2, 4][:dim]).reshape(dim, -1).T
    return (lattice / 2 + 0.25 + [left, bottom, 9][:dim]) / 64


def solve(positions, velocities=0, frames=200, g=9.81, obstacles=(), **material):
    velocities, gravity = np.broadcast_to(velocities, positions.shape), [0, -g, 0][: positions.shape[1]]
    bounds, material = np.array([[0, 1.0]] * len(gravity)), Material(**material)
    solids = [sampled(obstacle, "", material.wall_friction, 1 / 128, bounds, 0.005) for obstacle in obstacles]
    box = {
        "bounds": bounds,
        "cell": 1 / 64,
        "gravity": gravity,
        "solids": solids + walls(bounds, material.wall_friction),
    }
    solution = simulate(Particles(positions, velocities), material, dt=0.005, **box)
    return np.stack([frame["positions"] for frame in islice(solution, frames)])


@pytest.mark.parametrize("dim", [2, 3])
def test_free_flight_is_a_parabola(dim):
    frames = solve(block(20, 40, 6, 6, dim), [0.5, 0.2, 0.1][:dim], frames=20)
    np.testing.assert_allclose(np.diff(frames, 2, axis=0) / 0.005**2 - [0, -9.81, 0][:dim], 0, atol=1e-6)
    np.testing.assert_allclose(frames[-1, :, 0] - frames[0, :, 0], 0.5 * 19 * 0.005)


@pytest.mark.parametrize("dim", [2, 3])
def test_a_collision_keeps_momentum_and_loses_energy(dim):
    positions = np.concatenate([block(20, 30, 6, 6, dim), block(28, 32, 4, 4, dim)])
    start = np.where(positions[:, :1] < 27 / 64, [0.6, 0.1, 0.1][:dim], [-0.9, 0.0, 0.0][:dim])
    end = np.diff(solve(positions, start, frames=30, g=0)[-2:], axis=0)[0] / 0.005
    np.testing.assert_allclose(end.sum(0), start.sum(0), atol=1e-8)
    assert np.square(end).sum() < 0.7 * np.square(start).sum()


def test_water_rests_with_a_hydrostatic_pressure():
    height, bulk = 16 / 64, 5e5 / (2 * 1.3 * 0.4)
    frames = solve(block(0, 0, 64, 16), frames=120, **KINDS["water"])
    y, sunk = frames[0, :, 1], (frames[0] - frames[40:].mean(0))[:, 1]
    expected = 1000 * 9.81 * (height * y - y**2 / 2) / bulk
    assert np.abs((sunk - expected).reshape(128, 32).mean(0)).max() < 0.06 * expected.max()  # layer by layer
    assert np.abs(frames[-1] - frames[0]).max() < 0.5 / 64  # it creeps a little along the side walls


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("kind", ["water", "sand"])
def test_the_pressure_in_a_resting_layer_follows_from_the_weight_above(kind, dim):
    """Between smooth walls, elastic sand has a lateral stress of nu / (1 - nu) times the vertical one."""
    material = Material(**KINDS[kind] | {"wall_friction": 0.0, "poisson_ratio": 0.4})
    lattice = np.indices([8, 24, 8][:dim]).reshape(dim, -1).T
    positions = (lattice + 0.5) / 128
    bounds = [[0, 4 / 64], [0, 16 / 64], [0, 4 / 64]][:dim]
    box = {"bounds": bounds, "cell": 1 / 64, "dt": 0.005, "gravity": [0, -9.81, 0][:dim]}
    frames = list(
        islice(simulate(Particles(positions, 0 * positions), material, output_fields=["pressure"], **box), 50)
    )
    assert frames[0]["pressure"].shape == (len(positions), 1) and not frames[0]["pressure"].any()

    pressure = np.mean([frame["pressure"][:, 0] for frame in frames[10:]], axis=0)
    lateral = 1 if kind == "water" else 0.4 / 0.6
    expected = material.density * 9.81 * (12 / 64 - positions[:, 1]) * (1 + (dim - 1) * lateral) / dim
    assert np.sqrt(np.square(pressure - expected).mean()) < 0.03 * expected.max()
    assert np.abs(pressure - expected).max() < 0.1 * expected.max()
    assert pressure.mean() == pytest.approx(expected.mean(), rel=0.03)


def test_storing_the_pressure_changes_no_position(tmp_path):
    settings = {"train": 2, "valid": 0, "test": 0, "frames": 30, "dt": 0.01, "cells": 12}
    generate(tmp_path / "plain", "ramps", **settings)
    generate(tmp_path / "pressure", "ramps", output_fields=["pressure"], **settings)
    for plain, other in zip(*(Dataset(tmp_path / name).split("train") for name in ("plain", "pressure")), strict=True):
        assert plain.positions.tobytes() == other.positions.tobytes() and not plain.fields
        pressure = other.fields["pressure"]
        assert pressure.shape == (*plain.positions.shape[:2], 1) and pressure.dtype == np.float32
        assert pressure[:, other.moving].max() > 100 and not pressure[:, ~other.moving].any()
    with pytest.raises(InputError, match="--output_fields names strain, and the solver gives pressure, stress"):
        generate(tmp_path / "strain", output_fields=["strain"])


def test_a_layer_slides_down_a_ramp_as_coulomb_says():
    slope = np.radians(30)
    along, normal = np.array([np.cos(slope), -np.sin(slope)]), np.array([np.sin(slope), np.cos(slope)])
    start = np.array([0.05, 0.7])
    bar = Obstacle(Line(np.array([start, start + along]), 2 / 64))
    frames = solve(start + block(3, 2, 16, 2) @ [along, normal], frames=61, obstacles=[bar], wall_friction=0.2)
    travelled = (frames[-1] - frames[0]).mean(0) @ along
    assert travelled == pytest.approx(9.81 * (np.sin(slope) - 0.2 * np.cos(slope)) * 0.3**2 / 2, rel=0.05)
    assert ((frames - start) @ normal).min() > 1 / 64


def test_a_paddle_brings_a_block_to_its_speed_and_lets_go():
    paddle = Obstacle(Box(np.array([[0.1, 0.2], [0.2, 0.8]])), np.array([0.5, 0.0]), until=0.2)
    frames = solve(block(14, 28, 4, 8), frames=61, g=0, obstacles=[paddle])
    assert 0.5 * 0.95 < (frames[-1] - frames[-2]).mean(0)[0] / 0.005 < 2 * 0.5  # between plastic and elastic
    assert paddle.distance(frames[40], 0.2).min() > -0.26 / 64


def test_a_layer_sinks_as_elasticity_says():
    height, modulus = 16 / 64, 2e6 * 0.6 / (1.4 * 0.2)  # the constrained modulus
    frames = solve(block(0, 0, 64, 16), frames=60, wall_friction=0, poisson_ratio=0.4)
    sunk = (frames[0] - frames[20:].mean(0))[:, 1].mean()
    assert sunk == pytest.approx(1800 * 9.81 * height**2 / (3 * modulus), rel=0.1)


def test_a_sliding_layer_slows_by_coulomb_friction():
    frames = solve(block(5, 0, 30, 2), (1.0, 0), frames=41, wall_friction=0.2)
    assert (frames[-1] - frames[-2])[:, 0].mean() / 0.005 == pytest.approx(1 - 0.2 * 9.81 * 0.1975, rel=0.02)


def test_columns_come_to_rest_and_run_out_less_with_friction_and_more_with_height():
    def runout(height, angle):
        frames = solve(block(0, 0, 8, height), friction_angle=angle, wall_friction=1)
        assert np.abs(frames[-1] - frames[-2]).mean() / 0.005 < 5e-3
        assert frames.min() > -1 / 64
        return np.quantile(frames[-1, :, 0], 0.97)

    assert runout(16, 20) > 1.2 * runout(16, 40) > 1.2**2 * runout(8, 40)


def test_a_generated_dataset_describes_itself(sand):
    dataset = Dataset(sand)
    assert [len(dataset.split(split)) for split in ("train", "valid", "test")] == [4, 1, 2]
    velocities = np.concatenate([np.diff(each.positions, axis=0).reshape(-1, 2) for each in dataset.split("train")])
    np.testing.assert_allclose(dataset.metadata.vel_std, velocities.std(0), rtol=1e-4)
    assert len({each.positions.tobytes() for split in ("train", "valid", "test") for each in dataset.split(split)}) == 7


@pytest.mark.parametrize(
    ("kind", "dim", "types", "features"),
    [("water", 2, {5}, 0), ("ramps", 2, {3, 6}, 0), ("columns", 2, {6}, 1), ("sand", 3, {6}, 0)],
)
def test_each_kind_of_scene(tmp_path, kind, dim, types, features):
    generate(tmp_path, kind, dim=dim, train=3, valid=0, test=0, frames=30, dt=0.01, cells=12)
    for scene in Dataset(tmp_path).split("train"):
        assert (scene.positions.shape[2], set(scene.particle_types), scene.material.shape[1]) == (dim, types, features)
        assert ((np.tan(np.radians(20)) <= scene.material) & (scene.material <= 1)).all()
        assert not np.ptp(scene.positions[:, ~scene.moving], axis=0).any()
        assert np.abs(scene.positions - 0.25).max() < 0.25 + 0.5 / 12
