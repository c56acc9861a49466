"""The open sides through which a trajectory's particles leave."""

from typing import NamedTuple

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import TrajectoryStatistics, statistics_of

OUTWARD = np.array([-1.0, 1.0])
"""Through the lower and the upper side of an axis."""
MARGIN = 1e-4
"""In radii. An outlet lies so far past the farthest particle, which rounding would otherwise take out."""


class Outlets(NamedTuple):
    limits: np.ndarray
    """[dim, 2]: as far as any particle gets on each side that is an outlet, and infinite on the others."""
    removed: np.ndarray
    """[particles]: true for those that the data takes away in some other place, and for kinematic ones that go."""


def about_to_cross(statistics: TrajectoryStatistics, sides: np.ndarray, slack: float) -> np.ndarray:
    """[particles that go, dim, 2]: whether each is last seen heading for each of the `sides`, within two frames."""
    position, velocity = statistics.departures.swapaxes(0, 1)[..., None]  # each is [particles, dim, 1]
    speed = velocity * OUTWARD
    return (speed > 0) & ((sides - position) * OUTWARD <= 2 * speed + slack)


def find_outlets(trajectory: Trajectory, metadata: Metadata) -> Outlets:
    """A particle leaves through an open side if it is last seen heading there, within two frames and a radius of it."""
    [statistics] = statistics_of([trajectory], metadata.box)
    leaves = trajectory.lifetimes_of()[:, 1] < len(trajectory.positions)
    leaving = np.flatnonzero(leaves & trajectory.moving)
    through = np.isinf(metadata.wall_positions) & about_to_cross(statistics, statistics.span, metadata.radius)
    leaves[leaving[through.any(axis=(1, 2))]] = False
    farthest = statistics.span + MARGIN * metadata.radius * OUTWARD
    return Outlets(np.where(through.any(axis=0), farthest, np.inf * OUTWARD), leaves)
