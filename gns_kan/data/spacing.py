"""How far apart particles are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.trajectory import Trajectory

FEWEST_PARTICLES = 30
"""Fewer are nearly all at the surface, and do not show their spacing well enough to be judged by it."""
GLANCED = 32
"""The particles that `plainly_spaced` looks at."""
REACH = 4
"""In spacings: how far around them it looks."""
MOST_NEIGHBOURS = 1024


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
    """The median distance from a particle to the next, or 0 if there is only one. Absent ones are NaN."""
    points = points[~np.isnan(points[:, 0])]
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
    width = _smoothing_width(distances, dim)
    if not width:
        return None
    density = _densities(distances, width, dim)
    return Packing(float(np.quantile(density, 0.65) ** (-1 / dim)), float(np.quantile(distances[:, 1], 0.1)))


def plainly_spaced(points: np.ndarray, smallest: float, largest: float) -> bool:
    """Whether a few of the points [points, dim] leave no doubt of what `measure_packing` would find.

    That is a `spacing` of at least `smallest`, and a `closest` of at most `largest`. It costs a small share as much.
    """
    from gns_kan.data.nearby import squared_distances_within  # Numba takes a while to import

    count, dim = points.shape
    centres = np.random.default_rng(0).integers(count, size=GLANCED)
    squares = np.full((GLANCED, MOST_NEIGHBOURS), np.inf)
    most = squared_distances_within(np.ascontiguousarray(points.T), centres, REACH * largest, squares)
    if not 2 * dim < most <= MOST_NEIGHBOURS:
        return False
    distances = np.sqrt(np.sort(squares[:, :most], axis=1)[:, : 6**dim])
    width = _smoothing_width(distances, dim)
    if not 0 < width < largest:  # a wider Gaussian would reach past the neighbours that were found
        return False
    # The full measure fails if 35 % are crowded, or under 10 % have a close neighbour. These shares are far from that.
    crowded = np.count_nonzero(_densities(distances, width, dim) > smallest**-dim)
    close = np.count_nonzero(distances[:, 1] <= largest)
    return bool(crowded < 0.1 * GLANCED and close > 0.5 * GLANCED)


def _smoothing_width(distances: np.ndarray, dim: int) -> float:
    """Of a Gaussian that smooths the lattice away. `distances` [samples, neighbours] are sorted, and begin with 0."""
    return float(0.7 * np.median(distances[:, 2 * dim]))


def _densities(distances: np.ndarray, width: float, dim: int) -> np.ndarray:
    """[samples]: particles per volume."""
    return np.exp(-((distances / width) ** 2) / 2).sum(axis=1) / (2 * np.pi * width**2) ** (dim / 2)


def starting_packing(trajectory: Trajectory) -> Packing | None:
    """Of the moving particles in the first of the fullest frames, if there are enough of them to judge by."""
    points = trajectory.moving_points(trajectory.fullest_frame())
    return measure_packing(points, samples=300) if len(points) >= FEWEST_PARTICLES else None


def particle_spacing(trajectories: Sequence[Trajectory]) -> float | None:
    """The typical spacing of the moving particles at the start, or when most of them have come."""
    chosen = trajectories[:: len(trajectories) // 8 + 1]
    packings = [measure_packing(trajectory.moving_points(trajectory.fullest_frame())) for trajectory in chosen]
    spacings = [packing.spacing for packing in packings if packing]
    return float(f"{np.median(spacings):.4g}") if spacings else None
