"""Which trajectories have come to rest by their end."""

from collections.abc import Sequence

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.rest import has_stayed, rest_window
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of

REST_SPEED = 0.01
"""Of a trajectory's highest root mean square speed."""
REST_FRAMES = 0.05
"""The share of its frames for which it must have been that slow, as a wave too stands still for a moment."""


def ends_at_rest(trajectories: Sequence[Trajectory], metadata: Metadata) -> list[bool]:
    """Whether each one's moving particles have all but stopped, and its kinematic ones stand still."""
    if metadata.has_solids:  # such scenes may never move much, and so have no speed to compare with
        first = -1 - rest_window(metadata)
        return [has_stayed(run.positions[first:][0], run.positions[-1], metadata) for run in trajectories]
    found = []
    for trajectory, statistics in zip(trajectories, statistics_of(trajectories, metadata.box), strict=True):
        speeds = np.sqrt(statistics.square_speed)
        frames = max(2, round(REST_FRAMES * len(speeds)))
        before, after = trajectory.positions[-2:][:, ~trajectory.moving]
        is_slow = bool(speeds[-frames:].max() <= REST_SPEED * speeds.max())
        is_emptied = trajectory.has_gaps and not statistics.velocity_counts[-1]
        found.append(is_slow and not is_emptied and np.array_equal(before, after, equal_nan=True))
    return found
