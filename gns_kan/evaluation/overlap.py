"""How far grains of known radii overlap. A model that lets them sink into each other can still have a small error."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gns_kan.data.spacing import point_tree
from gns_kan.data.trajectory import Trajectory

DEEP = 0.2
"""Of the sum of two radii. A pair that overlaps by more is counted."""
MOST_FRAMES = 100
MOST_SIZE_CLASSES = 8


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
    has_size = grains.moving & (grains.radius > 0)
    deep = 0
    touching = 0
    for number in numbers:
        counted = has_size & ~np.isnan(frames[number, :, 0])
        overlaps = pair_overlaps(frames[number, counted], grains.radius[counted], box)
        deep += int(np.count_nonzero(overlaps > DEEP))
        touching += len(overlaps)
    return Overlap(deep / len(numbers), deep / max(1, touching))


def pair_overlaps(points: np.ndarray, radius: np.ndarray, box: np.ndarray) -> np.ndarray:
    """[pairs]: `(r_i + r_j - distance) / (r_i + r_j)` of each pair of `points` [particles, dim] that touch.

    Grains are searched in classes whose radii differ by a factor of 2, so a boulder does not widen the search in sand.
    """
    size_class = np.log2(radius.max(initial=0) / radius).astype(int).clip(max=MOST_SIZE_CLASSES - 1)
    classes = [size_class == number for number in np.unique(size_class)]
    trees = [(point_tree(points[members], box), radius[members]) for members in classes]
    found = [np.empty(0)]
    for (tree, radii), (other, other_radii) in combinations_with_replacement(trees, 2):
        pairs = tree.sparse_distance_matrix(other, radii.max() + other_radii.max(), output_type="ndarray")
        if tree is other:
            pairs = pairs[pairs["i"] < pairs["j"]]
        overlaps = 1 - pairs["v"] / (radii[pairs["i"]] + other_radii[pairs["j"]])
        found.append(overlaps[overlaps > 0])
    return np.concatenate(found)
