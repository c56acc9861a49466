"""Depth, velocity and discharge at a place. Depth is the volume over a unit of level area, so it is vertical."""

from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.metadata import Metadata

REACH = 2.0
"""In spacings: a particle counts towards a place with a weight that falls to 0 at this distance."""
WET = 0.5
"""In spacings: the depth from which the flow has arrived, and has a velocity."""


class Reading(NamedTuple):
    """Each is [frames], from the first frame after time 0."""

    depth: np.ndarray
    """Of a line in 3D: the greatest along it."""
    velocity: np.ndarray
    """The size of the mean over the depth."""
    discharge: np.ndarray
    """In 2D, and through a line in 3D, it is positive along the axis. At a point in 3D it is for a unit of width."""
    arrival_time: float
    """NaN if the flow never arrives."""

    def summary(self) -> dict[str, float]:
        return {
            "arrival_time": self.arrival_time,
            "peak_depth": self.depth.max(),
            "final_depth": self.depth[-1],
            "peak_velocity": self.velocity.max(),
            "peak_discharge": np.abs(self.discharge).max(),
        }


class Gauge:
    """At a `place` [dim], which is NaN along the axes that it spans. `first` has the positions at time 0."""

    def __init__(self, place: np.ndarray, metadata: Metadata, first: np.ndarray) -> None:
        assert metadata.spacing
        self.spacing = metadata.spacing
        self.frame_time = metadata.frame_time
        self.place = place
        self.axes = np.flatnonzero(~np.isnan(place))
        self.along = [axis for axis in np.flatnonzero(np.isnan(place)) if axis != metadata.down[0]]
        self.reach = REACH * self.spacing
        # Beside a wall, part of the weights lie behind it.
        room = np.abs(metadata.wall_positions - place[:, None])[self.axes] / self.reach
        self.measure = np.prod(self.reach * (1 - np.square(1 - room.clip(max=1)).sum(axis=1) / 2))
        self.rows = [self._row(first, np.zeros_like(first))]

    def see(self, points: np.ndarray, moves: np.ndarray) -> None:
        """The next frame's positions, and how far each particle has moved in it."""
        self.rows.append(self._row(points, moves))

    def _row(self, points: np.ndarray, moves: np.ndarray) -> tuple[Any, Any, Any]:
        near = np.flatnonzero(np.abs(points[:, self.axes[0]] - self.place[self.axes[0]]) < self.reach)
        if not len(near):
            return 0.0, 0.0, 0.0
        points = points[near]
        weights = (1 - np.abs(points - self.place)[:, self.axes] / self.reach).clip(min=0).prod(axis=1)
        weights *= self.spacing ** len(self.place) / self.measure
        flow = weights @ moves[near] / self.frame_time
        depth = weights.sum()
        if self.along:
            coordinates = points[:, self.along[0]]
            strips = ((coordinates - coordinates.min()) / (2 * self.reach)).astype(np.int64)
            depth = np.bincount(strips, weights).max() / (2 * self.reach)
        velocity = np.linalg.norm(flow) / weights.sum() if depth >= WET * self.spacing else 0.0
        return depth, velocity, flow[self.axes[0]] if len(self.axes) == 1 else np.linalg.norm(flow[self.axes])

    def reading(self) -> Reading:
        depth, velocity, discharge = np.array(self.rows).T
        arrival = np.nan
        for frame in np.flatnonzero(depth >= WET * self.spacing)[:1]:
            arrival = np.interp(WET * self.spacing, depth[frame - 1 : frame + 1], [frame - 1, frame]) if frame else 0.0
        return Reading(depth[1:], velocity[1:], discharge[1:], float(arrival) * self.frame_time)
