"""Cutting up a long run through which particles flow.

A trajectory has room for each of its particles in each of its frames. For a chute, that would grow with the square of
its length.
"""

from itertools import pairwise

import numpy as np

from gns_kan.data.lifetimes import window_totals
from gns_kan.data.trajectory import INITIAL_FRAMES

TURNOVER = 3
"""A part has about so many times the particles of the fullest frame, or more."""
FEWEST_FRAMES = 100


def parts_of(lifetimes: np.ndarray, frames: int) -> list[range]:
    """The frames of each part, from the `lifetimes` of the moving particles. Frames without any go from both ends.

    The parts overlap by the frames that a rollout starts from, so that no step is lost to training.
    """
    if not len(lifetimes) or np.ptp(lifetimes) < 3:
        return [range(frames)]
    first = int(lifetimes[:, 0].min())
    end = int(lifetimes[:, 1].max())
    fullest = window_totals(lifetimes, frames, 1).max()
    count = max(1, min(int(len(lifetimes) / (TURNOVER * fullest)), (end - first) // FEWEST_FRAMES))
    cuts = np.linspace(first, end, count + 1).astype(int).tolist()
    parts = [range(max(first, start - INITIAL_FRAMES), stop) for start, stop in pairwise(cuts)]
    return [part for part in parts if ((lifetimes[:, 0] < part.stop) & (lifetimes[:, 1] > part.start)).any()]
