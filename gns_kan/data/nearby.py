"""The distances from a few points to their neighbours among very many, in Numba, with no tree to build."""

from typing import Any

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def squared_distances_within(points: Any, centres: Any, reach: float, squares: Any) -> int:
    """Fill each row of `squares` [centres, room] with those to the `points` [dim, points] within `reach` of a centre.

    `centres` numbers some of the points. Returns the most neighbours that any has, which may exceed the room.
    """
    dim, count = points.shape
    buffer = np.empty(256, points.dtype)
    found = np.zeros(len(centres), np.int64)
    limit = points.dtype.type(reach * reach)
    for first in range(0, count, len(buffer)):
        size = min(len(buffer), count - first)
        for row, centre in enumerate(centres):
            buffer[:] = 0
            for axis in range(dim):
                coordinates = points[axis][first : first + size]
                origin = points[axis, centre]
                for index in range(size):
                    buffer[index] += (coordinates[index] - origin) ** 2
            near = 0
            for index in range(size):
                near += buffer[index] < limit
            for index in range(size if near else 0):
                if buffer[index] < limit:
                    squares[row, min(found[row], squares.shape[1] - 1)] = buffer[index]
                    found[row] += 1
    return int(found.max())
