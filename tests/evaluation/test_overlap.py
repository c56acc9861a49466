from itertools import combinations, product

import numpy as np
import pytest

from gns_kan.data.trajectory import Trajectory
from gns_kan.evaluation.overlap import measure_overlap


@pytest.mark.parametrize("seed", range(6))
def test_overlaps_are_those_of_all_pairs_and_images(seed):
    random = np.random.default_rng(seed)
    dim = 2 + seed % 2
    box = np.array([1.0, 0.0, 1.0][:dim]) * (seed > 1)
    frames = random.random((2, 40, dim))
    frames[0, :5] = np.nan
    radius = 0.2 * 10 ** random.uniform(-1.2, 0, 40)
    grains = Trajectory.checked("grains", frames, random.choice([3, 6, 6, 6], 40), radius=radius, gaps=True)
    images = np.array(list(product([-1, 0, 1], repeat=dim))) * box
    overlaps = []
    for points, (i, j) in product(frames, combinations(np.flatnonzero(grains.moving), 2)):
        distance = np.linalg.norm(points[i] - points[j] + images, axis=1).min()
        overlaps.append((radius[i] + radius[j] - distance) / (radius[i] + radius[j]))
    deep = np.count_nonzero(np.array(overlaps) > 0.2)
    assert deep
    assert measure_overlap(frames, grains, box) == pytest.approx((deep / 2, deep / np.sum(np.array(overlaps) > 0)))


def test_no_radii_give_no_figure_and_no_contacts_give_0():
    frames = np.eye(2)[None]
    assert measure_overlap(frames, Trajectory.checked("points", frames, 6), np.zeros(2)) is None
    for kind in (3, 6):
        assert measure_overlap(frames, Trajectory.checked("apart", frames, kind, radius=0.1), np.zeros(2)) == (0, 0)
