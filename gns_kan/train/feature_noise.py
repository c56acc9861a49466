"""Noise on the material features of whole training rollouts of grains.

Among few runs, a friction coefficient or a pattern of radii names its run, and a network can then learn each run's
chance events by heart.
"""

from collections.abc import Sequence

import numpy as np

from gns_kan.data.trajectory import Trajectory

BLOCK = 16
"""In mean radii: the side of the blocks within which radii are shuffled. Thicker layers of one size remain."""


class FeatureNoise:
    """Shifts each feature by `share` of its standard deviation between the `trajectories`, and shuffles the radii."""

    def __init__(self, trajectories: Sequence[Trajectory], share: float, radius_column: int) -> None:
        means = [run.material[run.moving].mean(axis=0, dtype=np.float64) for run in trajectories if run.moving.any()]
        self.std = share * np.std(means, axis=0)
        self.is_positive = np.all([(run.material[run.moving] > 0).all(axis=0) for run in trajectories], axis=0)
        """For each feature. A radius or a density must stay so, as masses may follow from it."""
        self.radius_column = radius_column
        self.block = BLOCK * np.mean(means, axis=0)[radius_column] or np.inf

    def material(self, trajectory: Trajectory, frame: int, random: np.random.Generator) -> np.ndarray:
        """[particles, features], for a rollout that begins at that frame. Kinematic particles keep theirs."""
        material = np.array(trajectory.material)
        moving = np.flatnonzero(trajectory.moving)
        shifted = material[moving] + random.normal(0, self.std)
        material[moving] = np.where(self.is_positive, np.maximum(shifted, material[moving] / 2), shifted)

        moving = moving[trajectory.present(frame)[moving]]
        points = trajectory.positions[frame][moving]
        blocks = np.floor(points / self.block + random.random(points.shape[1])).T
        by_block = moving[np.lexsort(blocks)]
        shuffled = moving[np.lexsort([random.random(len(moving)), *blocks])]
        material[by_block, self.radius_column] = material[shuffled, self.radius_column]
        return material
