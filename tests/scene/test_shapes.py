import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy.spatial import KDTree

from gns_kan.data.spacing import particle_spacing
from gns_kan.data.trajectory import Trajectory
from gns_kan.scene.shapes import Box, Line, Polygon
from gns_kan.scene.terrain import Triangles


@given(st.integers(0, 1000), st.integers(3, 40))
def test_a_polygon_s_distance_is_that_to_its_nearest_point(seed, count):
    random = np.random.default_rng(seed)
    corners, points = random.random((count, 2)), random.uniform(-0.2, 1.2, (200, 2))
    distance, ring = Polygon(corners).distance(points), np.linspace(corners, np.roll(corners, 1, axis=0), 700)
    np.testing.assert_allclose(np.abs(distance), KDTree(ring.reshape(-1, 2)).query(points)[0], atol=1e-3)
    np.testing.assert_array_equal(distance < 0, Path(corners).contains_points(points))


@pytest.mark.parametrize(
    ("shape", "volume", "area"),
    [
        (Box(np.array([[0.1, 0.2], [0.5, 0.4]])), 0.08, 1.2),
        (Line(np.full((2, 2), 0.5), 0.3), np.pi * 0.09, np.pi * 0.6),
        (Line(np.full((2, 3), 0.5), 0.15), np.pi * 0.15**3 * 4 / 3, np.pi * 0.09),
        (Polygon(np.array([[0.1, 0.1], [0.4, 0.1], [0.1, 0.5]]), (1, 0.2, 0.3)), 0.006, 0.24),
    ],
)
def test_fillings_and_outlines_have_the_spacing(shape, volume, area):
    dim = shape.span().shape[1]
    sites, outline = shape.sites(0.01), shape.outline(0.01, np.array([[0, 1.0]] * dim))
    assert len(sites) * 0.01**dim == pytest.approx(volume, rel=0.02)
    assert len(outline) * 0.01 ** (dim - 1) == pytest.approx(area, rel=0.2)
    assert np.abs(shape.distance(outline)).max() < 1e-3
    assert particle_spacing([Trajectory.checked("", sites[None], 6)]) == pytest.approx(0.01, rel=0.02)


def test_a_surface_through_scattered_points_of_a_plane():
    random, offset = np.random.default_rng(0), np.array([5e5, 4e6, 0])
    level = np.concatenate([random.random((30, 2)), [[0, 0], [0, 1], [1, 0], [1, 1]]])
    surface, points = Triangles(np.c_[level, 0.75 * level[:, 0]] + offset, up=2), random.random((50, 3))
    np.testing.assert_allclose(surface.distance(points + offset), 0.8 * points[:, 2] - 0.6 * points[:, 0], atol=1e-6)
