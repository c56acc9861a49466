"""All terms of a spline at many points, by a Numba kernel."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import torch
from numba import njit
from torch import Tensor

THREAD_ROWS = 256
"""The points of a block, for each thread."""


def with_all_terms(points: Tensor, centres: Tensor, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """What `spline_in_blocks` gives."""
    threads = torch.get_num_threads()
    by_axis = centres.T.contiguous().numpy()
    with ThreadPoolExecutor(threads) as pool:
        for rows in torch.arange(len(points)).split(THREAD_ROWS * threads):
            terms = np.empty((len(rows), len(weights)))
            parts = np.array_split(points[rows].numpy(), threads)
            list(pool.map(_fill_terms, parts, repeat(by_axis), np.array_split(terms, threads)))
            yield rows, torch.from_numpy(terms) @ weights


@njit(cache=True, nogil=True)
def _fill_terms(points: np.ndarray, centres: np.ndarray, terms: np.ndarray) -> None:
    """Set `terms` to `spline_terms`, for `centres` [dim, centres]."""
    dim, count = centres.shape
    squares = np.empty(count)
    for row in range(len(points)):
        squares[:] = 0
        for axis in range(dim):
            coordinate = points[row, axis]
            for centre in range(count):
                squares[centre] += (centres[axis, centre] - coordinate) ** 2
            terms[row, count + 1 + axis] = coordinate
        for centre in range(count):
            terms[row, centre] = squares[centre] * np.sqrt(squares[centre])
        terms[row, count] = 1
