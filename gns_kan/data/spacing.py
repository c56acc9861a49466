"""How far apart particles are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.trajectory import Trajectory

FEWEST_PARTICLES = 30
"""Fewer are nearly all at the surface, and do not show their spacing well enough to be judged by it."""


class Packing(NamedTuple):
    spacing: float
    """That of a lattice as dense as the points are, away from their surface."""
    closest: float
    """A tenth of the points have a neighbour within this distance."""


def point_tree(points: np.ndarray, box: np.ndarray) -> Any:
    """A k-d tree of `points` [particles, dim]. `box` [dim] has the period of each axis, or 0."""
    from scipy.spatial import KDTree

    points = points.astype(np.float64)
    points[:, box > 0] = points[:, box > 0] % box[box > 0] % box[box > 0]  # -1e-20 % 1 is 1
    return KDTree(points, balanced_tree=False, boxsize=box if box.any() else None)


def nearest_distance(points: np.ndarray) -> float:
    """The median distance from a particle to the next, or 0 if there is only one."""
    if len(points) < 2:
        return 0.0
    distances = point_tree(points, np.zeros(points.shape[1])).query(points[:: len(points) // 1000 + 1], [2])[0]
    return float(np.median(distances))


def measure_packing(points: np.ndarray, samples: int = 1000) -> Packing | None:
    """Of points [points, dim], by so many `samples` of them. None if they are too few, or coincide."""
    count, dim = points.shape
    if count <= 2 * dim:
        return None
    sample = points[np.random.default_rng(0).permutation(count)[:samples]]
    distances = point_tree(points, np.zeros(dim)).query(sample, min(count, 6**dim))[0]
    width = 0.7 * np.median(distances[:, 2 * dim])  # of a Gaussian that smooths the lattice away
    if not width:
        return None
    density = np.exp(-((distances / width) ** 2) / 2).sum(axis=1) / (2 * np.pi * width**2) ** (dim / 2)
    return Packing(float(np.quantile(density, 0.65) ** (-1 / dim)), float(np.quantile(distances[:, 1], 0.1)))


def starting_packing(trajectory: Trajectory) -> Packing | None:
    """Of the moving particles in the first frame, if there are enough of them to judge by."""
    if trajectory.moving.sum() < FEWEST_PARTICLES:
        return None
    return measure_packing(trajectory.positions[0][trajectory.moving], samples=300)


def particle_spacing(trajectories: Sequence[Trajectory]) -> float | None:
    """The typical spacing of the moving particles at the start."""
    chosen = trajectories[:: len(trajectories) // 8 + 1]
    packings = [measure_packing(trajectory.positions[0][trajectory.moving]) for trajectory in chosen]
    spacings = [packing.spacing for packing in packings if packing]
    return float(f"{np.median(spacings):.4g}") if spacings else None
