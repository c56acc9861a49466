"""One pass over a trajectory, a stretch of frames at a time, that all of its statistics come from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from gns_kan.data.lifetimes import stretches, window_totals
from gns_kan.data.trajectory import Trajectory
from gns_kan.graph.periodic import nearest_image
from gns_kan.runtime.progress import progress_bar


class TrajectoryStatistics(NamedTuple):
    """Of the moving particles, in the frames that have them. Velocities and accelerations are per frame."""

    moving: int
    centre: np.ndarray
    """[frames, dim]: the centre of mass. NaN in a frame that has none."""
    square_speed: np.ndarray
    """[frames - 1]: its mean, weighted by mass. 0 where no particle is in both frames."""
    velocity: np.ndarray
    """[frames - 1, 2, dim]: the sum, and the sum of squares."""
    acceleration: np.ndarray
    """[frames - 2, 2, dim]: the same."""
    spans: np.ndarray
    """[frames, dim, 2]: the lowest and highest coordinate."""
    top_speed: float
    velocity_counts: np.ndarray
    """[frames - 1]: the particles in each sum of `velocity`."""
    acceleration_counts: np.ndarray
    """[frames - 2]: the same."""
    departures: np.ndarray
    """[particles, 2, dim]: the last position and the last velocity of each that is not in the last frame."""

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
            for _, stretch in stretches(values):
                lowest, highest = ranges.get(name, (math.inf, -math.inf))
                lowest = float(np.fmin.reduce(stretch, axis=None, initial=lowest))  # which passes over NaN
                highest = float(np.fmax.reduce(stretch, axis=None, initial=highest))
                ranges[name] = lowest, highest
    return ranges


def _measure(trajectory: Trajectory, periods: tuple[float, ...], bar: Any) -> TrajectoryStatistics:
    frames, _, dim = trajectory.positions.shape
    moving = np.flatnonzero(trajectory.moving)
    sums = np.zeros((frames, 6, dim))
    span = np.tile([np.inf, -np.inf], (frames, dim, 1))
    speed = 0.0
    weights = trajectory.weights / max(1, len(moving))
    lifetimes = trajectory.lifetimes_of(moving)
    last = np.zeros((len(moving), 2, dim))
    for first, stretch in stretches(trajectory.positions):
        stretch = np.ascontiguousarray(stretch)
        speed = max(speed, _add(stretch, first, moving, lifetimes, weights, periods, last, sums, span))
        bar.update(stretch.size)
    centre = sums[:, 0]
    square_speed = sums[1:, 5].sum(axis=1)
    velocity_counts = window_totals(lifetimes, frames, 2)
    if trajectory.has_gaps:  # the weights are shares of all the mass that there will be
        occupied = window_totals(lifetimes, frames, 1) > 0
        centre = centre / np.where(occupied, window_totals(lifetimes, frames, 1, weights), np.nan)[:, None]
        square_speed /= np.where(velocity_counts > 0, window_totals(lifetimes, frames, 2, weights), 1)
    return TrajectoryStatistics(
        moving=len(moving),
        centre=centre,
        square_speed=square_speed,
        velocity=sums[1:, 1:3],
        acceleration=sums[2:, 3:5],
        spans=span,
        top_speed=speed,
        velocity_counts=velocity_counts,
        acceleration_counts=window_totals(lifetimes, frames, 3),
        departures=last[lifetimes[:, 1] < frames],
    )


@njit(cache=True, nogil=True)
def _add(
    positions: Any, first: int, moving: Any, lifetimes: Any, weights: Any, periods: Any, last: Any, sums: Any, span: Any
) -> float:
    """Returns the top speed. `last` carries each particle's position and velocity from one stretch to the next."""
    fastest = 0.0
    square_speeds = np.empty(len(moving))
    for row in range(len(positions)):
        frame = first + row
        square_speeds[:] = 0
        for axis in range(len(periods)):  # an axis at a time, so that its sums stay in registers
            centre = velocity = velocity_square = acceleration = acceleration_square = energy = 0.0
            lowest = np.inf
            highest = -np.inf
            for k, particle in enumerate(moving):
                age = frame - lifetimes[k, 0]
                if age < 0 or frame >= lifetimes[k, 1]:
                    continue
                x = np.float64(positions[row, particle, axis])
                v = nearest_image(x - last[k, 0, axis], periods[axis]) if age > 0 else 0.0
                a = v - last[k, 1, axis] if age > 1 else 0.0
                last[k, 0, axis] = x
                last[k, 1, axis] = v
                square_speeds[k] += v * v
                centre += weights[k] * x
                velocity += v
                velocity_square += v * v
                acceleration += a
                acceleration_square += a * a
                energy += weights[k] * v * v
                lowest = min(lowest, x)
                highest = max(highest, x)
            sums[frame, :, axis] = centre, velocity, velocity_square, acceleration, acceleration_square, energy
            span[frame, axis] = lowest, highest
        for square in square_speeds:
            fastest = max(fastest, square)
    return np.sqrt(fastest)
