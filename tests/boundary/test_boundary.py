import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.solid import Solid, walls
from gns_kan.data.stress import pressing_forces
from gns_kan.scene.obstacles import Obstacle
from gns_kan.scene.sampling import sampled
from gns_kan.scene.shapes import Box, Line, ground
from gns_kan.scene.terrain import Raster

BOUNDS = np.array([[0, 100.0], [0, 60]])


def solid(shape, friction=0.5, bounds=BOUNDS, **motion):
    return sampled(Obstacle(shape, **motion), "solid", friction, 1.0, bounds, 1.0)


@given(st.integers(0, 1000), st.sampled_from([2, 3]))
def test_a_distance_is_multilinear_and_moves_with_its_solid(seed, dim):
    random = np.random.default_rng(seed)
    origin, step, velocity = random.normal(size=dim), random.uniform(0.5, 2, dim), random.normal(size=dim)
    values = random.normal(size=random.integers(3, 7, dim)).astype("f4")
    moving = Solid(name="", origin=origin, step=step, distances=values, friction=0, velocity=velocity, until=2)
    nodes = [origin[axis] + step[axis] * np.arange(count) for axis, count in enumerate(values.shape)]
    points = origin + step * random.uniform(0, 1, (50, dim)) * (np.array(values.shape) - 1)
    expected = RegularGridInterpolator(nodes, values)(points)
    for time in (0, 1.5, 7):
        found = Boundary([[moving]], 1).distances(points + velocity * min(time, 2), time)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    later = Boundary([[moving.from_frame(1, stride=2)]], 1)
    np.testing.assert_allclose(later.distances(points + 2 * velocity, 0.5), expected, atol=1e-5)


def test_what_a_particle_sees_of_a_slope_and_of_a_wall_ahead():
    slope = solid(ground(np.array([[0, 50], [100, 0]]), BOUNDS), friction=0.3)
    barrier = solid(Box(np.array([[60, -50], [70, 55]])), friction=0.8, velocity=np.array([-1.0, 0]))
    boundary = Boundary([[slope, barrier, *walls(BOUNDS, 1)]], 1)
    seen, nearest = boundary.surroundings(np.array([[40, 35.0], [57, 45]]), np.array([[2, 0.0], [6, 1]]), 0, 1, up=1)
    normal = np.array([1, 2]) / 5**0.5
    assert nearest.tolist() == [0, 1]
    over_slope = [5 * normal[1], 6 * normal[1], 0.3, *normal, *normal, 0, 0, 0, 0, 5, 0.3, *normal]
    before_wall = [3, 0, 0.8, -1, 0, -1, 0, -1, 0, -4, 0, 23.5, 0.3, *normal]
    np.testing.assert_allclose(seen, [over_slope, before_wall], atol=3e-3)


@given(st.integers(0, 1000))
def test_no_path_ends_in_a_solid_or_crosses_a_thin_one(seed):
    random = np.random.default_rng(seed)
    shapes = Box(np.array([[50, -20], [50.2, 80]])), Line(np.full((2, 2), 20.0), 8)
    boundary = Boundary([[*map(solid, shapes), *walls(BOUNDS, 1)]], 1)
    start = random.uniform([30, 0.1], [47, 59], (100, 2))
    frames = start + random.normal(0, 15, (2, 100, 2)).cumsum(axis=0)
    kept = frames + boundary.pushes(start, frames, 0)[0]
    assert boundary.distances(kept.reshape(-1, 2)).min() >= 0
    assert kept[..., 0].max() < 50
    straight = np.linspace(start, frames[0], 200)
    clear = boundary.distances(straight.reshape(-1, 2)).reshape(200, -1).min(axis=0) > 0
    np.testing.assert_array_equal(kept[0, clear], frames[0, clear])


def test_each_scene_of_a_batch_has_its_own_solids():
    boundary = Boundary([walls(BOUNDS, 1), [], walls(BOUNDS + 3, 1)], 1)
    points = np.full((3, 2), 4.0)
    seen, _ = boundary.surroundings(points, 0 * points, 0, 1, 1, np.array([2, 0, 1]))
    np.testing.assert_allclose(seen[:, 0], [1, 4, 1000])


@pytest.mark.parametrize("up", [1, 2])
def test_terrain_takes_two_nodes_for_each_column_and_is_exact_on_a_plane(up):
    heights = 30 + np.add.outer(-0.3 * np.arange(51), 0.4 * np.arange(51))
    offset = np.insert([5e5, 4e6], up, 0)
    bounds = offset[:, None] + np.insert([[0, 50.0], [0, 50]], up, [0, 90], axis=0)
    terrain = solid(Raster(np.delete(offset, up), np.ones(2), heights, up), bounds=bounds)
    assert terrain.distances.size == 2 * 51 * 51
    points = np.random.default_rng(0).uniform(0, 50, (100, 3))
    expected = (points @ np.insert([0.3, -0.4], up, 1) - 30) / 1.25**0.5
    np.testing.assert_allclose(Boundary([[terrain]], 1).distances(points + offset), expected, atol=1e-4)


def test_a_pressure_acts_on_the_area_that_is_covered_and_not_on_what_is_buried():
    level = solid(ground(np.array([[0, 0], [100, 0]]), BOUNDS))
    points = np.indices([40, 20]).reshape(2, -1).T + 0.5
    particles, solids, areas = Boundary([[level, *walls(BOUNDS, 1)]], 1).contacts(points, 0)
    forces = np.zeros((5, 2))
    np.add.at(forces, solids, pressing_forces(np.tile([2.0, 3.0, 0.0], (len(particles), 1)), areas))
    np.testing.assert_allclose(forces, [[0, -120], [-40, 0], [0, 0], [0, 0], [0, 0]], rtol=0.08, atol=1e-6)
