"""The second half of the cell list as loops in Numba, for a CPU. It gives the same edges in the same order."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from gns_kan.graph.periodic import nearest_image


def close_pairs(
    axes: Tensor, radius: float, periods: list[float], order: Tensor, keys: Tensor, sizes: list[int]
) -> Tensor:
    """[2, edges], for points `axes` [dim, points] whose `order` sorts their cells' `keys`."""
    points = axes.index_select(1, order).numpy()
    senders, ends = _senders(points, keys.numpy(), order.numpy(), tuple(sizes), tuple(periods), radius * radius)
    edges = torch.empty(2, int(ends[-1]), dtype=torch.int64)
    _by_receiver(senders, ends, order.numpy(), edges.numpy())
    return edges


@njit(cache=True, nogil=True)
def _senders(points: Any, keys: Any, order: Any, sizes: Any, periods: Any, limit: float) -> Any:
    """The senders to each point in turn, and where each point's end."""
    dim = len(sizes)
    count = len(keys)
    senders = np.empty(16 * count, np.int64)
    ends = np.zeros(count + 1, np.int64)
    runs = np.zeros((3**dim, 2), np.int64)
    nearby = np.empty(3**dim, np.int64)
    first = used = 0
    while first < count:
        cells = _nearby_cells(keys[first], sizes, nearby)
        candidates = 0
        last = first
        for k in range(cells):
            start = runs[k, 1]  # the previous cell's run mostly ends where this one's begins
            if start >= count or keys[start] != nearby[k]:
                start = np.searchsorted(keys, nearby[k])
            stop = start
            while stop < count and keys[stop] == nearby[k]:
                stop += 1
            runs[k, 0] = start
            runs[k, 1] = stop
            candidates = candidates + stop - start
        while last < count and keys[last] == keys[first]:
            last += 1
        if used + candidates * (last - first) > len(senders):
            senders = np.concatenate((senders, np.empty(max(len(senders), candidates * (last - first)), np.int64)))
        for receiver in range(first, last):
            for k in range(cells):
                for sender in range(runs[k, 0], runs[k, 1]):
                    squared = 0.0
                    for axis in range(dim):
                        offset = nearest_image(points[axis, sender] - points[axis, receiver], periods[axis])
                        squared += offset * offset
                    senders[used] = order[sender]
                    used += squared < limit
            ends[receiver + 1] = used
        first = last
    return senders, ends


@njit
def _nearby_cells(key: int, sizes: Any, nearby: Any) -> int:
    """Fill in the keys of a cell and its neighbours, and count them."""
    nearby[0] = key
    cells = 1
    stride = 1
    for axis in range(len(sizes) - 1, -1, -1):
        size = sizes[axis]
        index = key // stride % size
        steps = min(size, 3)
        for step in range(steps - 1, -1, -1):
            move = ((index + step - 1) % size - index) * stride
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
