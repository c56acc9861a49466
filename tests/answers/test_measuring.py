"""The answers that are read off frames whose motion is known."""

import numpy as np
import pytest

from gns_kan.answers.forces import LoadRecorder
from gns_kan.answers.front import find_front
from gns_kan.answers.gauges import Gauge
from gns_kan.answers.maps import MapRecorder
from gns_kan.boundary.solid import walls
from tests import helpers

SPACING = 0.5


def metadata(dim):
    gravity = [0] * (dim - 1) + [-10]
    return helpers.metadata(dim, bounds=[[0, 100.0]] * dim, spacing=SPACING, dt=0.1, gravity=gravity)


def block(*size):
    return (np.indices(np.round(np.array(size) / SPACING).astype(int)).reshape(len(size), -1).T + 0.5) * SPACING


def slide(recorder, points, speed=4.0, frames=60):
    move = np.zeros_like(points)
    move[:, 0] = speed * 0.1
    for frame in range(1, frames + 1):
        recorder.see(points + frame * move, move)
    return recorder


@pytest.mark.parametrize(
    ("size", "place", "discharge"),
    [((10, 3), [20, None], 12), ((10, 8, 3), [20, 4, None], 12), ((10, 8, 3), [20, None, None], 96)],
)
def test_a_block_passes_a_gauge(size, place, discharge):
    points = block(*size)
    reading = slide(Gauge(np.array(place, float), metadata(len(size)), points), points).reading()
    expected = {"peak_depth": 3, "final_depth": 0, "peak_velocity": 4, "peak_discharge": discharge}
    assert reading.summary() == pytest.approx(expected | {"arrival_time": pytest.approx(2.5, abs=0.2)})
    assert reading.discharge.sum() * 0.1 == pytest.approx(discharge / 4 * 10, rel=0.01)


def test_a_gauge_at_a_wall_has_the_full_depth_and_one_out_of_reach_no_arrival():
    points = block(10, 3)
    at_wall, far = (slide(Gauge(np.array([x, np.nan]), metadata(2), points), points, 0, 2).reading() for x in (0, 50))
    assert (at_wall.depth[-1], at_wall.arrival_time) == pytest.approx((3, 0))
    assert np.isnan(far.arrival_time) and not far.depth.any()


@pytest.mark.parametrize("size", [(10, 3), (10, 8, 3)])
def test_the_maps_of_a_sliding_block(size):
    points = block(*size)
    maps = slide(MapRecorder(metadata(len(size)), points), points).maps()
    x = maps.centres(0)
    assert maps.deposit.sum() * maps.cell ** (len(size) - 1) == pytest.approx(np.prod(size))
    np.testing.assert_allclose(maps.deposit[(x > 25) & (x < 33), 0], 3)
    np.testing.assert_allclose(maps.surface[(x > 25) & (x < 33), 0], 3)
    np.testing.assert_allclose(maps.peak_depth[x < 33, 0], 3)
    np.testing.assert_allclose(maps.peak_velocity[x < 33, 0], 4)
    assert not maps.deposit[x < 23].any() and not maps.peak_depth[x > 35].any()


def test_the_front_goes_as_the_material_does_and_leaves_out_strays():
    first = block(10, 10, 2)
    last = first + np.array([-3, 4, -7])
    last[:3] += 100 * np.array([-3, 4, 0])
    front = find_front(first, last, up=2)
    np.testing.assert_allclose(front.direction, [-0.6, 0.8, 0])
    assert front.travel == pytest.approx(5, abs=0.15)
    spreading = find_front(first, (first - 5) * [2, 3, 1] + 5, up=2)
    assert (abs(spreading.direction[1]), spreading.travel) == pytest.approx((1, 9.5))


def test_a_model_s_forces_are_made_to_balance_its_motion():
    """The block brakes at 2 m/s^2, and its stress is a fifth too low."""
    data, first = metadata(2), np.add(block(10, 3), [20, 0])
    recorder = LoadRecorder(walls(data.wall_positions, 1), data, np.full(len(first), 500.0), first)
    stress = np.tile([0.8 * 3e4, 0.8 * 6e4, -0.8 * 1.2e4], (len(first), 1))
    for time in 0.1 * np.arange(1, 11):
        recorder.see({"positions": np.add(first, [5 * time - time**2, 0]), "stress": stress})
    loads = recorder.loads()
    np.testing.assert_allclose(loads["y_min"].force, [[2 * 6e4, -10 * 6e4]] * 10)
    assert loads["y_min"].impulse[-1] == pytest.approx(6e4 * 2)
    assert not loads["x_min"].force.any()
