"""The sides through which particles come or go. They are no walls, whatever a solver's box says of them."""

from collections.abc import Sequence

import numpy as np

from gns_kan.data.trajectory import Trajectory

LOOKS = 40
"""Frames of a run in which comings are looked at, and as many for goings."""


def passed_sides(trajectories: Sequence[Trajectory], bounds: np.ndarray) -> np.ndarray:
    """[dim, 2]: true for each of the `bounds` that a tenth of the particles that come or go are about to cross."""
    found = [_beyond(run, end) for run in trajectories if run.has_gaps for end in (0, 1)]
    passed = np.zeros(bounds.shape, dtype=bool)
    for end in (0, 1) if found else ():
        points = np.concatenate(found[end::2])
        crossings = np.stack([points < bounds[:, 0], points > bounds[:, 1]], axis=2).sum(axis=0)
        passed |= crossings > len(points) / 10
    return passed


def _beyond(trajectory: Trajectory, end: int) -> np.ndarray:
    """[particles, dim]: where some would be just before they come (`end` 0) or just after they go (`end` 1)."""
    lifetimes = trajectory.lifetimes_of(np.ones_like(trajectory.moving))
    changes = lifetimes[:, end]
    seen = trajectory.moving & (np.ptp(lifetimes, axis=1) > 1) & (changes > 0) & (changes < len(trajectory.positions))
    frames = np.unique(changes[seen]).tolist()
    points = [np.empty((0, trajectory.positions.shape[2]))]
    for frame in frames[:: len(frames) // LOOKS + 1]:
        rows = seen & (changes == frame)
        outer, inner = (
            trajectory.positions[at][rows] for at in ((frame - 1, frame - 2) if end else (frame, frame + 1))
        )
        points.append(outer + 1.5 * (outer - inner))
    return np.concatenate(points)
