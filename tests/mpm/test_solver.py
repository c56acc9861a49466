import numpy as np
import pytest

from gns_kan.data.dataset import Dataset
from gns_kan.mpm.settings import Sand
from gns_kan.mpm.solver import simulate


def block(left, bottom, width, height):
    return (np.mgrid[: width * 2, : height * 2].reshape(2, -1).T / 2 + 0.25 + [left, bottom]) / 64


def solve(positions, velocities=(0, 0), frames=200, gravity=(0, -9.81), **sand):
    velocities = np.broadcast_to(velocities, positions.shape)
    return simulate(positions, velocities, Sand(**sand), box_size=1, cells=64, frames=frames, dt=0.005, gravity=gravity)


def test_free_flight_is_a_parabola():
    frames = solve(block(20, 40, 6, 6), (0.5, 0.2), frames=40)
    np.testing.assert_allclose(
        np.diff(frames, 2, axis=0) / 0.005**2, np.broadcast_to([0, -9.81], (38, 144, 2)), atol=1e-6
    )
    np.testing.assert_allclose(frames[-1, :, 0] - frames[0, :, 0], 0.5 * 39 * 0.005)


def test_a_collision_keeps_momentum_and_loses_energy():
    positions = np.concatenate([block(20, 30, 6, 6), block(28, 32, 4, 4)])
    start = np.where(positions[:, :1] < 27 / 64, [0.6, 0.1], [-0.9, 0.0])
    end = np.diff(solve(positions, start, frames=40, gravity=(0, 0))[-2:], axis=0)[0] / 0.005
    np.testing.assert_allclose(end.sum(0), start.sum(0), atol=1e-8)
    assert np.square(end).sum() < 0.7 * np.square(start).sum()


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
