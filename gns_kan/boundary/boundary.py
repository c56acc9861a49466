"""All the solids of one scene or several, as the solver and the networks ask about them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gns_kan.boundary import kernels
from gns_kan.boundary.solid import Solid


class Contacts(NamedTuple):
    """Pairs of a particle and a solid that is near it."""

    particles: np.ndarray
    solids: np.ndarray
    areas: np.ndarray
    """[pairs, dim]: the solid's outward normal, times the part of its surface on which the particle presses."""


class Boundary:
    """Time is in frames. `batch` [particles] has each one's scene, and may be None for one scene."""

    def __init__(self, scenes: Sequence[Sequence[Solid]], spacing: float) -> None:
        self.solids = [solid for scene in scenes for solid in scene]
        self.spacing = float(spacing)
        ends = np.cumsum([0, *map(len, scenes)])
        self.ranges = np.column_stack([ends[:-1], ends[1:]])
        grids = {id(solid.distances): solid.distances for solid in self.solids}  # an ensemble's members share theirs
        firsts = dict(zip(grids, np.cumsum([0] + [grid.size for grid in grids.values()]), strict=False))
        self.values = np.concatenate([np.zeros(0, np.float32), *(grid.ravel() for grid in grids.values())])
        self.table = np.zeros((len(self.solids) + 1, kernels.COLUMNS))  # a last row, for a scene that has no solids
        self.table[:, kernels.SHAPE : kernels.SHAPE + 3] = 1
        for row, solid in zip(self.table, self.solids, strict=False):
            shape = solid.distances.shape
            vectors = {
                kernels.ORIGIN: solid.origin,
                kernels.PER_STEP: 1 / solid.step,
                kernels.SHAPE: shape,
                kernels.VELOCITY: solid.velocity,
            }
            for column, vector in vectors.items():
                row[column : column + len(shape)] = vector
            row[kernels.UNTIL] = solid.until
            row[kernels.FRICTION] = solid.friction
            row[kernels.FIRST_VALUE] = firsts[id(solid.distances)]
            row[kernels.WALL_AXIS] = shape.index(2) if solid.is_wall else -1

    def surroundings(
        self, points: np.ndarray, moves: np.ndarray, time: float, frames: int, up: int, batch: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What particles at `points` meet if they go on by `moves` [particles, dim] in so many `frames`.

        Returns [particles, 5 + 5 dim], and the number of each one's nearest solid. The columns are the distance now
        and at the end, the friction, the normal now and at the end, the solid's velocity, and how far the solids
        turn the particle from its path. Then come its height along the axis `up` above the solid that lies under it,
        and that solid's friction and normal.
        """
        times = float(time), float(time + frames)
        arrays = np.ascontiguousarray(points), np.ascontiguousarray(moves, points.dtype)
        own = self._own(batch, points)
        upward = tuple(np.eye(3)[up].tolist())
        return kernels.surroundings(self.table, self.values, own, *arrays, times, self.spacing, upward)

    def distances(self, points: np.ndarray, time: float = 0.0) -> np.ndarray:
        """[particles]: the signed distance to the nearest solid."""
        return self.surroundings(points, np.zeros_like(points), time, 0, 0)[0][:, 0]

    def pushes(
        self, start: np.ndarray, frames: np.ndarray, time: float, batch: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What must be added to `frames` [frames, particles, dim], which follow `start`, so that none is in a solid.

        A push stays with its particle in the later frames. Also returns the normal of each frame's push, or 0.
        """
        arrays = np.ascontiguousarray(start, frames.dtype), np.ascontiguousarray(frames)
        return kernels.pushes(self.table, self.values, self._own(batch, start), *arrays, float(time), self.spacing)

    def contacts(self, points: np.ndarray, time: float, batch: np.ndarray | None = None) -> Contacts:
        """Of the particles at `points` [particles, dim]."""
        dim = points.shape[1]
        own = self._own(batch, points)
        points = np.ascontiguousarray(points)
        pairs, areas = kernels.contacts(self.table, self.values, own, points, float(time), self.spacing)
        return Contacts(pairs[:, 0], pairs[:, 1], areas[:, :dim] * self.spacing ** (dim - 1))

    def _own(self, batch: np.ndarray | None, points: np.ndarray) -> np.ndarray:
        return self.ranges.repeat(len(points), axis=0) if batch is None else self.ranges.take(batch, axis=0)
