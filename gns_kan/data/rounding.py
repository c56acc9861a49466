"""How coarsely positions were rounded before they came to us, as by a text file with few digits."""

import math
from collections.abc import Sequence

import numpy as np

from gns_kan.data.trajectory import Trajectory

FEWEST_VALUES = 10
"""Fewer different values may be round by chance."""


def rounding_step(trajectories: Sequence[Trajectory]) -> float:
    """The coarsest grid on which the moving particles of a trajectory lie along an axis, or 0."""
    steps = [0.0]
    for trajectory in trajectories[:: len(trajectories) // 100 + 1]:
        last = len(trajectory.positions) - 1
        # Not the first frame, which is often a lattice of round numbers.
        frames = [trajectory.moving_points(last * part // 4) for part in (1, 2, 3, 4)]
        points = np.concatenate([frame[:: len(frame) // 1000 + 1] for frame in frames])
        steps += [_grid(coordinates) for coordinates in points.T]
    return max(steps)


def _grid(coordinates: np.ndarray) -> float:
    """A power of ten, or the spacing of float32."""
    sizes = np.unique(np.abs(coordinates[coordinates != 0]))
    if not len(sizes):
        return 0.0
    # With a fixed count of significant digits, smaller values have more decimals than the typical one.
    exponent = math.floor(math.log10(np.median(sizes)))
    sizes = sizes[sizes >= 10.0**exponent]
    if len(sizes) < FEWEST_VALUES:
        return 0.0
    single = bool((sizes.astype(np.float32) == sizes).all())
    slack = np.spacing(sizes.astype(np.float32)) if single else 4 * np.spacing(sizes)
    exact = sizes.astype(np.float64)
    step = 10.0**exponent
    while step > 8 * np.median(slack):
        if (np.abs(exact - step * np.rint(exact / step)) <= slack + 1e-6 * step).all():
            return step
        step /= 10
    return float(slack.max()) if single else 0.0
