"""Particles at the model's spacing, in place of a file's that have another."""

import numpy as np
from scipy.spatial import KDTree

from gns_kan.scene.points import Points
from gns_kan.scene.shapes import JITTER, Box

MOST_RATIO = 8
"""Spacings that differ by more are taken for a wrong unit."""


def refilled(points: Points, own_spacing: float, spacing: float) -> Points:
    """A jittered lattice in the space that the `points` fill. Each new one is otherwise as the nearest of those.

    That space is where their smoothed density is over a share of its full value. The share is a little under a half,
    which would round off corners.
    """
    tree = KDTree(points.positions)
    dim = tree.m
    span = np.stack([tree.mins - own_spacing / 2, tree.maxes + own_spacing / 2])
    sites = Box(span).sites(spacing)
    sites = sites[tree.query(sites, distance_upper_bound=2 * own_spacing)[0] < np.inf]
    width = 0.6 * own_spacing
    distances, nearest = tree.query(sites, min(4**dim, tree.n))
    filled = np.exp(-((distances / width) ** 2) / 2).sum(axis=1) * (own_spacing / width / np.sqrt(2 * np.pi)) ** dim
    inside = filled > 0.45
    rows = nearest[inside, 0]
    jitter = np.random.default_rng(0).uniform(-JITTER, JITTER, (len(rows), dim))
    return Points(
        (sites[inside] + jitter * spacing).clip(tree.mins, tree.maxes),
        None if points.velocities is None else points.velocities[rows],
        {index: values[rows] for index, values in points.features.items()},
    )
