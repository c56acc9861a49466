"""How far grains of known radii overlap. A model that lets them sink into each other can still have a small error."""

from typing import NamedTuple

import numpy as np

from gns_kan.data.contacts import find_contacts
from gns_kan.data.trajectory import Trajectory

DEEP = 0.2
"""Of the sum of two radii. A pair that overlaps by more is counted."""
MOST_FRAMES = 100


class Overlap(NamedTuple):
    """Of the pairs of moving grains that overlap by over `DEEP`."""

    pairs: float
    """Their mean number in a frame."""
    share: float
    """Of all the pairs that touch, or 0 if none does."""


def measure_overlap(frames: np.ndarray, grains: Trajectory, box: np.ndarray) -> Overlap | None:
    """In up to `MOST_FRAMES` evenly spaced `frames` [frames, particles, dim]. None if the `grains` have no radii."""
    if grains.radius is None:
        return None
    numbers = np.linspace(0, len(frames) - 1, min(len(frames), MOST_FRAMES)).round().astype(int)
    deep = 0
    touching = 0
    for number in numbers:
        overlaps = find_contacts(frames[number, grains.moving], grains.radius[grains.moving], box).overlaps
        deep += int(np.count_nonzero(overlaps > DEEP))
        touching += len(overlaps)
    return Overlap(deep / len(numbers), deep / max(1, touching))
