"""Fixed ramps and barriers: solid to the solver, and an outline of kinematic particles to the network."""

from typing import NamedTuple

import numpy as np


class Bar(NamedTuple):
    """All points within `radius` of the segment from `start` to `end`."""

    start: np.ndarray
    end: np.ndarray
    radius: float

    def offsets(self, points: np.ndarray) -> np.ndarray:
        """[..., dim]: from the nearest point of the segment to each of `points`."""
        along = self.end - self.start
        share = np.clip((points - self.start) @ along / (along @ along), 0, 1)
        return points - self.start - share[..., None] * along

    def expel(self, points: np.ndarray, depth: float) -> np.ndarray:
        """The points [points, dim], with those that lie more than `depth` under the surface lifted to that depth."""
        offsets = self.offsets(points)
        distance = np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-12)
        return points + offsets * np.maximum(0, (self.radius - depth) / distance - 1)

    def outline(self, spacing: float) -> np.ndarray:
        """[points, 2] on the surface, about `spacing` apart."""
        along = self.end - self.start
        length, heading = np.linalg.norm(along), np.arctan2(along[1], along[0])
        angles = heading + np.linspace(-np.pi / 2, np.pi / 2, round(np.pi * self.radius / spacing) + 1)
        cap = self.radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        side = np.linspace(self.start, self.end, round(length / spacing) + 1)[1:-1]
        return np.concatenate([side + cap[0], self.end + cap, side - cap[0], self.start - cap])
