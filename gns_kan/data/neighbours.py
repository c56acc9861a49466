"""How many neighbours a radius gives, and which radius gives enough, from a sample of frames and particles."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gns_kan.data.spacing import point_tree
from gns_kan.data.trajectory import Trajectory

WANTED = {2: 8, 3: 18}
"""Neighbours: the first two shells of a square or cubic lattice."""


def _samples(trajectories: Sequence[Trajectory], box: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """A k-d tree of a frame, and some of its moving particles. Counting in a tree builds no edges, however many."""
    for trajectory in trajectories[:: len(trajectories) // 8 + 1]:
        for frame in {0, len(trajectory.positions) // 2, len(trajectory.positions) - 1, trajectory.fullest_frame()}:
            points = trajectory.positions[frame].astype(np.float64)
            there = ~np.isnan(points[:, 0])
            chosen = np.random.default_rng(0).permutation(np.flatnonzero(trajectory.moving[there]))[:1000]
            tree = point_tree(points[there], box)
            yield tree, tree.data[chosen]


def neighbour_counts(trajectories: Sequence[Trajectory], radius: float, box: np.ndarray) -> np.ndarray:
    """Of each sampled particle, itself left out."""
    counts = [tree.query_ball_point(points, radius, return_length=True) for tree, points in _samples(trajectories, box)]
    return np.concatenate(counts) - 1


def suitable_radius(trajectories: Sequence[Trajectory], box: np.ndarray) -> float:
    """Halfway between the typical distances of the last wanted neighbour and the next, so no lattice lies on it."""
    distances = []
    for tree, points in _samples(trajectories, box):
        if not len(points):
            continue
        last = min(WANTED[len(box)] + 1, tree.n)
        found = tree.query(points, [last, min(last + 1, tree.n)])[0]
        distances.append(found.mean(axis=1) * (1.2 if last == tree.n else 1))
    return float(f"{np.median(np.concatenate(distances)):.3g}") if distances else math.nan
