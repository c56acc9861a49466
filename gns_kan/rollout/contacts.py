"""Which particles get into a shape during a step, and how they are pushed out of it."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from gns_kan.data.state import as_array
from gns_kan.model.solid_boundary import push_gradient
from gns_kan.scene.shapes import Shape


class Contacts:
    """Finds the particles that lie deeper than `allowed` in a shape, over one rollout.

    A distance is slow to compute, so a particle's is computed again only once it has used up its last clearance.
    `concerned` [all particles] is true for those that the shape acts on.
    """

    def __init__(self, shape: Shape, allowed: float, concerned: np.ndarray, dim: int) -> None:
        self.shape = shape
        self.allowed = allowed
        self._checked_at = np.zeros((len(concerned), dim))
        self._clearance = np.where(concerned, 0, np.inf)

    def inside(self, positions: np.ndarray, ids: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `positions` [frames, particles, dim] that are too deep in any frame, and when: [frames, rows].

        `ids` [particles] numbers them among all particles, and the shape has moved by `shifts` [frames, dim].
        """
        rows = _past_clearance(np.ascontiguousarray(positions), ids, shifts, self._checked_at, self._clearance)
        if not len(rows):
            return rows, np.zeros((len(positions), 0), dtype=bool)
        relative = positions.take(rows, axis=1) - shifts[:, None]
        self._checked_at[ids[rows]] = relative[-1]
        self._clearance[ids[rows]] = self.shape.clearance(relative[-1], self.allowed).clip(min=0)
        near = _past_clearance(relative, ids[rows], np.zeros_like(shifts), self._checked_at, self._clearance)
        relative = relative.take(near, axis=1)
        distances = self.shape.distance(relative.reshape(-1, shifts.shape[1])).reshape(relative.shape[:2])
        deep = distances < -self.allowed
        ever = deep.any(axis=0)
        return rows[near[ever]], deep[:, ever]

    def pushed_out(self, positions: Tensor, ids: Tensor, shifts: Tensor) -> Tensor:
        """`positions`, with none too deep. The arguments are as for `inside`.

        A push stays with the particle for the rest of the step. So it cannot pass through a thin shape, and the
        difference between its last two frames is still its velocity.
        """
        rows, deep = self.inside(as_array(positions), as_array(ids), as_array(shifts))
        if not len(rows):
            return positions
        chosen = torch.as_tensor(rows, device=positions.device)
        relative = positions[:, chosen] - shifts[:, None]
        points = relative.detach().cpu().numpy()
        pushes = np.zeros_like(points)
        normals = np.zeros_like(points)
        for frame in range(deep.any(axis=1).argmax(), len(points)):
            pushes[frame] = pushes[frame - 1] if frame else 0
            inside, depth, outward = self.shape.penetration(points[frame] + pushes[frame], self.allowed)
            pushes[frame, inside] += depth[:, None] * outward
            normals[frame, inside] = outward
        lift = positions.new_tensor(pushes)
        if relative.requires_grad:
            lift = lift + push_gradient(relative, positions.new_tensor(normals))
        return positions.index_copy(1, chosen, positions[:, chosen] + lift)


@njit(cache=True, nogil=True)
def _past_clearance(positions: Any, ids: Any, shifts: Any, checked_at: Any, clearance: Any) -> Any:
    """The rows that, in some frame, may be as far as their `clearance` from where they were checked.

    Each axis and the shape's own motion are bounded apart, so that the loop over all coordinates vectorises.
    """
    frames, count, dim = positions.shape
    origins = np.empty(count * dim)
    for row in range(count):
        for axis in range(dim):
            origins[row * dim + axis] = checked_at[ids[row], axis] + shifts[-1, axis]
    furthest = np.zeros(count * dim)
    for frame in range(frames):
        coordinates = positions[frame].reshape(-1)
        for index in range(count * dim):
            furthest[index] = max(furthest[index], abs(coordinates[index] - origins[index]))
    sway = np.array([np.abs(shifts[:, axis] - shifts[-1, axis]).max() for axis in range(dim)])
    past = np.empty(count, np.bool_)
    for row in range(count):
        square = 0.0
        for axis in range(dim):
            square += (furthest[row * dim + axis] + sway[axis]) ** 2
        past[row] = square >= clearance[ids[row]] ** 2
    return np.flatnonzero(past)
