"""The cell list of `graph.radius` as loops in Numba, for a CPU. It gives the same edges in the same order."""

from typing import Any

import numpy as np
from numba import njit

from gns_kan.graph.periodic import nearest_image


def close_pairs(points: np.ndarray, radius: float, scenes: np.ndarray, periods: np.ndarray, reach: float) -> np.ndarray:
    """[2, edges], for finite `points` [points, dim] in float64. `scenes` are small whole numbers.

    Cells are `reach` wide, or more along an axis that has a period.
    """
    count, dim = points.shape
    keys = scenes.copy()
    sizes = np.empty(dim, np.int64)
    _cell_keys(keys, sizes, points, reach, periods)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    axes = points[order].T.copy()
    senders = np.empty(8 * dim * count, np.int64)
    ends = np.zeros(count + 1, np.int64)
    done = 0
    while (done := _find_senders(senders, ends, done, axes, keys, order, sizes, periods, radius * radius)) < count:
        senders = np.concatenate([senders, np.empty_like(senders)])
    edges = np.empty((2, ends[-1]), np.int64)
    _by_receiver(senders, ends, order, edges)
    return edges


@njit(cache=True, nogil=True, error_model="numpy")
def _cell_keys(keys: Any, sizes: Any, points: Any, reach: float, periods: Any) -> None:
    """Turn `keys` from the points' scenes into their cells' keys, and fill in the cells along each axis."""
    count, dim = points.shape
    most = float(1 << (40 // dim))
    for axis in range(dim):
        size = min(max(np.floor(periods[axis] / reach), 1.0), most) if periods[axis] else most
        side = periods[axis] / size if periods[axis] else reach
        sizes[axis] = size
        for point in range(count):
            cell = np.floor(points[point, axis] / side)
            cell += size * (cell < 0)
            if not 0 <= cell < size:
                cell = cell % size if np.isfinite(cell) else 0.0
            keys[point] = keys[point] * sizes[axis] + np.int64(cell)


@njit(cache=True, nogil=True, error_model="numpy")
def _find_senders(
    senders: Any, ends: Any, first: int, axes: Any, keys: Any, order: Any, sizes: Any, periods: Any, limit: float
) -> int:
    """List the senders to each point from `first` on, and where each point's end, while `senders` has room.

    Returns how many points are done.
    """
    dim, count = axes.shape
    nearby = np.empty(3**dim, np.int64)
    starts = np.zeros(3**dim, np.int64)
    candidates = np.empty(count, np.int64)
    coordinates = np.empty((dim, count))
    squares = np.empty(count)
    used = ends[first]
    while first < count:
        key = keys[first]
        found = 0
        for k in range(_nearby_cells(key, sizes, nearby)):
            place = starts[k] = _first_at_least(keys, nearby[k], starts[k])
            while place < count and keys[place] == nearby[k]:
                candidates[found] = order[place]
                for axis in range(dim):
                    coordinates[axis, found] = axes[axis, place]
                found += 1
                place += 1
        while first < count and keys[first] == key:
            if used + found > len(senders):
                return first
            for k in range(found):
                squares[k] = 0.0
            for axis in range(dim):
                own = axes[axis, first]
                period = periods[axis]
                for k in range(found):
                    offset = nearest_image(coordinates[axis, k] - own, period)
                    squares[k] += offset * offset
            for k in range(found):
                senders[np.uint64(used)] = candidates[k]
                used += squares[k] < limit
            first += 1
            ends[first] = used
    return count


@njit(inline="always")
def _first_at_least(keys: Any, key: int, guess: int) -> int:
    """The first place in the sorted `keys` that has `key` or more. Mostly it is a little after the `guess`."""
    if guess and keys[guess - 1] >= key:
        guess = 0
    end = min(guess + 32, len(keys))
    if keys[end - 1] < key:
        end = len(keys)
    while guess < end:
        middle = (guess + end) >> 1
        below = keys[middle] < key
        guess = middle + 1 if below else guess
        end = end if below else middle
    return guess


@njit(inline="always")
def _nearby_cells(key: int, sizes: Any, nearby: Any) -> int:
    """Fill in the keys of a cell and its neighbours, and count them."""
    nearby[0] = key
    cells = 1
    stride = 1
    for axis in range(len(sizes) - 1, -1, -1):
        size = sizes[axis]
        index = np.int64(np.uint64(key) // np.uint64(stride) % np.uint64(size))
        steps = min(size, 3)
        for step in range(steps - 1, -1, -1):
            target = index + step - 1
            move = (target + size * (target < 0) - size * (target >= size) - index) * stride
            for k in range(cells):
                nearby[step * cells + k] = nearby[k] + move
        cells = cells * steps
        stride = stride * size
    return cells


@njit(cache=True, nogil=True)
def _by_receiver(senders: Any, ends: Any, order: Any, edges: Any) -> None:
    place = np.empty_like(order)
    for k, point in enumerate(order):
        place[point] = k
    edge = 0
    for receiver, k in enumerate(place):
        for source in range(ends[k], ends[k + 1]):
            edges[0, edge] = senders[source]
            edges[1, edge] = receiver
            edge += 1
