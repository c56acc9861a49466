"""A spline at very many points on a CPU, several times faster than by its definition, `spline_terms`."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import torch
from numba import njit
from torch import Tensor

from deeponet.model.far_field import MOST_AXES, with_far_field
from gns_kan.nn.kernels import kernels_allowed

FEWEST_POINTS = 2**14
FEWEST_CENTRES = 256
THREAD_ROWS = 256
"""The points of a block, for each thread."""


def are_many(points: Tensor, centres: Tensor) -> bool:
    """Whether `spline_in_blocks` saves time on the `points` [points, dim], and nothing needs the definition.

    That is needed to differentiate by the points, and to batch or trace them.
    """
    if not kernels_allowed(centres) or len(points) < FEWEST_POINTS or len(centres) < FEWEST_CENTRES:
        return False
    return not points.requires_grad and bool(points.isfinite().all())


def spline_in_blocks(points: Tensor, centres: Tensor, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The numbers of some rows of `spline_terms(points, centres) @ weights`, and those rows, until all have come.

    `weights` are [centres + 1 + dim, columns].
    """
    return (with_far_field if points.shape[1] <= MOST_AXES else _by_kernel)(points, centres, weights)


def _by_kernel(points: Tensor, centres: Tensor, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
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
