"""One pass over a trajectory, a stretch of frames at a time, that all of its statistics come from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from gns_kan.data.trajectory import Trajectory
from gns_kan.graph.periodic import nearest_image
from gns_kan.runtime.progress import progress_bar

STRETCH = 2**23
"""Coordinates read at a time."""


class TrajectoryStatistics(NamedTuple):
    """Of the moving particles. Velocities and accelerations are per frame."""

    moving: int
    centre: np.ndarray
    """[frames, dim]: the centre of mass."""
    square_speed: np.ndarray
    """[frames - 1]: its mean, weighted by mass."""
    velocity: np.ndarray
    """[frames - 1, 2, dim]: the sum, and the sum of squares."""
    acceleration: np.ndarray
    """[frames - 2, 2, dim]: the same."""
    spans: np.ndarray
    """[frames, dim, 2]: the lowest and highest coordinate."""
    top_speed: float

    @property
    def span(self) -> np.ndarray:
        """[dim, 2]: the same over all frames."""
        return np.stack([self.spans[..., 0].min(axis=0), self.spans[..., 1].max(axis=0)], axis=1)


def statistics_of(trajectories: Sequence[Trajectory], box: np.ndarray | None = None) -> list[TrajectoryStatistics]:
    """`box` [dim] has the period of each axis, or 0. Results are kept with the trajectories."""
    periods = (0.0,) * trajectories[0].positions.shape[2] if box is None else tuple(map(float, box))
    unread = [trajectory for trajectory in trajectories if periods not in trajectory.cached_statistics]
    with progress_bar("Reading", total=sum(math.prod(trajectory.positions.shape) for trajectory in unread)) as bar:
        for trajectory in unread:
            trajectory.cached_statistics[periods] = _measure(trajectory, periods, bar)
    return [trajectory.cached_statistics[periods] for trajectory in trajectories]


def field_ranges(trajectories: Sequence[Trajectory]) -> dict[str, tuple[float, float]]:
    """The lowest and highest value of each output field. It reads them all, so it raises if any is not finite."""
    ranges: dict[str, tuple[float, float]] = {}
    for trajectory in trajectories:
        for name, values in trajectory.fields.items():
            length = max(1, STRETCH // math.prod(values.shape[1:]))
            for first in range(0, len(values), length):
                stretch = values[first : first + length]
                lowest, highest = ranges.get(name, (math.inf, -math.inf))
                ranges[name] = min(lowest, float(stretch.min())), max(highest, float(stretch.max()))
    return ranges


def _measure(trajectory: Trajectory, periods: tuple[float, ...], bar: Any) -> TrajectoryStatistics:
    frames, count, dim = trajectory.positions.shape
    moving = np.flatnonzero(trajectory.moving)
    sums = np.zeros((frames, 6, dim))
    span = np.tile([np.inf, -np.inf], (frames, dim, 1))
    speed = 0.0
    weights = trajectory.weights / max(1, len(moving))
    last = np.zeros((len(moving), 2, dim))
    length = max(1, STRETCH // (count * dim))
    for first in range(0, frames, length):
        stretch = np.ascontiguousarray(trajectory.positions[first : first + length])
        speed = max(speed, _add(stretch, first, moving, weights, periods, last, sums, span))
        bar.update(stretch.size)
    return TrajectoryStatistics(
        len(moving), sums[:, 0], sums[1:, 5].sum(axis=1), sums[1:, 1:3], sums[2:, 3:5], span, speed
    )


@njit(cache=True, nogil=True)
def _add(positions: Any, first: int, moving: Any, weights: Any, periods: Any, last: Any, sums: Any, span: Any) -> float:
    """Returns the top speed. `last` carries each particle's position and velocity from one stretch to the next."""
    fastest = 0.0
    for row in range(len(positions)):
        frame = first + row
        for k, particle in enumerate(moving):
            square = 0.0
            for axis in range(len(periods)):
                x = np.float64(positions[row, particle, axis])
                v = nearest_image(x - last[k, 0, axis], periods[axis]) if frame > 0 else 0.0
                a = v - last[k, 1, axis]
                last[k, 0, axis] = x
                last[k, 1, axis] = v
                square += v * v
                for field, value in enumerate((weights[k] * x, v, v * v, a, a * a, weights[k] * v * v)):
                    sums[frame, field, axis] += value
                span[frame, axis, 0] = min(span[frame, axis, 0], x)
                span[frame, axis, 1] = max(span[frame, axis, 1], x)
            fastest = max(fastest, square)
    return np.sqrt(fastest)
