"""The clusters of `graph.coarse` as loops in Numba, for a CPU. They are the same, in the same order."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

WIDEST = 1 << 15
"""In cells. The definition moves points that lie further apart, so that keys fit 64 bits."""


class Clusters(NamedTuple):
    cluster: np.ndarray
    """[points]."""
    sizes: np.ndarray
    """[clusters]."""
    centres: np.ndarray
    """[clusters, dim]."""


def clusters(points: np.ndarray, cell: float, kinds: np.ndarray) -> Clusters | None:
    """Of `points` [points, dim] in float64. Those of different `kinds` share none. None if they are too far apart."""
    keys = kinds.copy()
    if not _cell_keys(keys, points, cell):
        return None
    found = Clusters(np.empty_like(keys), np.zeros_like(keys), np.zeros_like(points))
    count = _number(keys, np.argsort(keys), points, *found)
    return Clusters(found.cluster, found.sizes[:count], found.centres[:count])


@njit(cache=True, nogil=True, error_model="numpy")
def _cell_keys(keys: Any, points: Any, cell: float) -> bool:
    count, dim = points.shape
    for axis in range(dim):
        lowest = np.inf
        for point in range(count):
            lowest = min(lowest, points[point, axis])
        first = np.floor(lowest / cell)
        for point in range(count):
            place = np.floor(points[point, axis] / cell) - first
            if not place < WIDEST:
                return False
            keys[point] = keys[point] * WIDEST + np.int64(place)
    return True


@njit(cache=True, nogil=True, error_model="numpy")
def _number(keys: Any, order: Any, points: Any, cluster: Any, sizes: Any, centres: Any) -> int:
    count, dim = points.shape
    latest = 0
    for place in range(count):
        latest += place > 0 and keys[order[place]] != keys[order[place - 1]]
        cluster[order[place]] = latest
    for point in range(count):
        sizes[cluster[point]] += 1
        for axis in range(dim):
            centres[cluster[point], axis] += points[point, axis]
    for number in range(latest + 1):
        for axis in range(dim):
            centres[number, axis] /= sizes[number]
    return latest + 1
