"""A solid: its signed distance on a grid, its friction and its motion."""

import math
from dataclasses import dataclass, replace

import numpy as np

SIGHT = 6.0
"""In particle spacings: how far away a network sees a solid. An obstacle's grid reaches further than that."""


@dataclass(frozen=True, kw_only=True)
class Solid:
    """Time is in frames.

    The distance is multilinear between the nodes. Beyond them it goes on linearly along an axis of two nodes, and
    is constant along any other. So a wall needs two nodes in all, and terrain two for each column.
    """

    name: str
    origin: np.ndarray
    """[dim]: the first node, at time 0."""
    step: np.ndarray
    """[dim]: between nodes."""
    distances: np.ndarray
    """[nodes along each axis], float32, negative inside."""
    friction: float
    """The Coulomb coefficient between it and the material."""
    velocity: np.ndarray
    """[dim]."""
    until: float = math.inf
    """The time at which it stops."""

    @property
    def is_wall(self) -> bool:
        """A wall's two nodes are one unit of length apart, whatever the unit."""
        return self.distances.size == 2

    def from_frame(self, first: int, stride: int = 1) -> "Solid":
        """The same solid, with time counted from the frame `first`, in frames that are `stride` times as long."""
        origin = self.origin + self.velocity * min(first, self.until)
        until = max(0, self.until - first) / stride
        return replace(self, origin=origin, velocity=self.velocity * stride, until=until)


def wall_name(axis: int, side: int) -> str:
    return f"{'xyz'[axis]}_{('min', 'max')[side]}"


def walls(positions: np.ndarray, friction: float) -> list[Solid]:
    """One for each of the `positions` [dim, 2] that is finite."""
    dim = len(positions)
    solids = []
    for axis, side in np.argwhere(np.isfinite(positions)).tolist():
        along = np.arange(dim) == axis
        wall = Solid(
            name=wall_name(axis, side),
            origin=np.where(along, positions[axis, side], 0.0),
            step=np.ones(dim),
            distances=np.array([0, 1 - 2 * side], dtype=np.float32).reshape(1 + along),
            friction=friction,
            velocity=np.zeros(dim),
        )
        solids.append(wall)
    return solids
