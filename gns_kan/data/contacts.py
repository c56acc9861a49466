"""Which grains of known radii touch, and how far they overlap."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gns_kan.data.spacing import point_tree

GRAIN_RADIUS = "radius"
"""The material feature of this name is the grains' radius, in the unit of the positions."""
MOST_SIZE_CLASSES = 8


class Contacts(NamedTuple):
    pairs: np.ndarray
    """[contacts, 2]: the rows of the two grains."""
    overlaps: np.ndarray
    """[contacts]: `(r_i + r_j - distance) / (r_i + r_j)`, which is above 0."""


def find_contacts(points: np.ndarray, radius: np.ndarray, box: np.ndarray) -> Contacts:
    """Among the `points` [particles, dim] that are present and have a size.

    Grains are searched in classes whose radii differ by a factor of 2, so a boulder does not widen the search in sand.
    """
    grains = np.flatnonzero((radius > 0) & ~np.isnan(points[:, 0]))
    size_class = np.log2(radius.max(initial=0) / radius[grains]).astype(int).clip(max=MOST_SIZE_CLASSES - 1)
    classes = [grains[size_class == number] for number in np.unique(size_class)]
    trees = [(point_tree(points[rows], box), rows) for rows in classes]
    found = [Contacts(np.empty((0, 2), np.int64), np.empty(0))]
    for (tree, rows), (other, other_rows) in combinations_with_replacement(trees, 2):
        near = tree.sparse_distance_matrix(other, radius[rows].max() + radius[other_rows].max(), output_type="ndarray")
        if tree is other:
            near = near[near["i"] < near["j"]]
        pairs = np.column_stack([rows[near["i"]], other_rows[near["j"]]])
        overlaps = 1 - near["v"] / radius[pairs].sum(axis=1)
        found.append(Contacts(pairs[overlaps > 0], overlaps[overlaps > 0]))
    return Contacts(*map(np.concatenate, zip(*found, strict=True)))
