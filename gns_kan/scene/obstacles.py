"""Obstacles, and their outlines of kinematic particles for a network that sees no solids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gns_kan.scene.shapes import Shape

MAX_PENETRATION = 0.5
"""In spacings: how deep a particle may get into an obstacle that the network sees as an outline."""


@dataclass(frozen=True)
class Obstacle:
    shape: Shape
    """Where it is at time 0."""
    velocity: np.ndarray | float = 0.0
    until: float = math.inf
    """The time at which it stops."""

    def shift(self, time: float) -> np.ndarray | float:
        return self.velocity * min(time, self.until)

    def distance(self, points: np.ndarray, time: float = 0.0) -> np.ndarray:
        return self.shape.distance(points - self.shift(time))


def outlines(obstacles: Sequence[Obstacle], spacing: float, bounds: np.ndarray) -> list[np.ndarray]:
    """Each obstacle's particles [points, dim] at time 0. None lies on a wall, or within a fixed obstacle."""
    result = []
    for obstacle in obstacles:
        still = not np.any(obstacle.velocity)
        # What lies on a wall or beyond it stays hidden, unless the obstacle moves across that wall.
        margin = np.where(np.broadcast_to(obstacle.velocity, len(bounds)) == 0, 1e-3 * spacing, -np.inf)
        points = obstacle.shape.outline(spacing, bounds + np.outer(margin, [1, -1]))
        for other in obstacles:
            if still and other is not obstacle and not np.any(other.velocity):
                points = points[other.distance(points) > -0.1 * spacing]
        result.append(points)
    return result
