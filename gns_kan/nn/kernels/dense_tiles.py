"""A network of one hidden layer on a tile of rows that stays in the first-level cache, in float32, in Numba.

A weight is [inputs + 1, outputs], with the bias as its last row. Every width is a multiple of `LANES`. The network is
`silu(x @ first) @ second`, or `x @ first` alone if `second` has no columns.
"""

from typing import Any

import numpy as np
from numba import njit

from gns_kan.nn.kernels.tiles.layout import SILU
from gns_kan.nn.kernels.tiles.rows import activate, activate_with_slopes, add_column_sums, multiply
from gns_kan.runtime.numba_matrix import LANES, Matrix, product
from gns_kan.runtime.simd import load, shifted, store

ROWS = 48
"""Of a tile."""


@njit(inline="always")
def new_tile(width: int) -> np.ndarray:
    return np.zeros((ROWS, width), np.float32)


@njit(inline="always")
def _matrix(array: np.ndarray) -> Matrix:
    return Matrix(shifted(array, 0), array.shape[1])


@njit(cache=True, nogil=True)
def _linear(y: np.ndarray, x: np.ndarray, weight: np.ndarray, rows: int) -> None:
    """With the weight's last row as the bias."""
    inputs = x.shape[1]
    width = y.shape[1]
    bias = Matrix(shifted(weight, inputs * width), 0)
    product(_matrix(y), bias, _matrix(x), np.bool_(False), _matrix(weight), rows, inputs, width, None)


@njit(cache=True, nogil=True)
def _linear_backward(
    x: np.ndarray, grad: np.ndarray, transposed: np.ndarray, grad_weight: np.ndarray, rows: int
) -> None:
    """Add to the weight's gradient, and overwrite `x` with its own."""
    inputs = x.shape[1]
    width = grad.shape[1]
    sums = _matrix(grad_weight)
    product(sums, sums, _matrix(x), np.bool_(True), _matrix(grad), inputs, rows, width, None)
    add_column_sums(shifted(grad_weight, inputs * width), _matrix(grad), rows, width)
    x[:] = 0
    product(_matrix(x), _matrix(x), _matrix(grad), np.bool_(False), _matrix(transposed), rows, width, inputs, None)


@njit(inline="always")
def forward_tile(x: np.ndarray, first: Any, second: Any, hidden: np.ndarray, y: np.ndarray, rows: int) -> None:
    """Fill the tile `y` from the tile `x`. `hidden` is room to work in."""
    if second.shape[1] == 0:
        _linear(y, x, first, rows)
    else:
        _linear(hidden, x, first, rows)
        activate(shifted(hidden, 0), shifted(hidden, 0), np.int64(SILU), rows * hidden.shape[1])
        _linear(y, hidden, second, rows)


@njit(cache=True, nogil=True)
def backward_room(first: np.ndarray, second: np.ndarray) -> Any:
    """What `backward_tile` works in. The first two are the gradients of the weights."""
    gradients = np.zeros_like(first), np.zeros_like(second)
    return *gradients, first[:-1].T.copy(), second[:-1].T.copy(), new_tile(first.shape[1]), new_tile(first.shape[1])


@njit(cache=True, nogil=True)
def backward_tile(x: np.ndarray, grad: np.ndarray, first: np.ndarray, room: Any, rows: int) -> None:
    """Overwrite the tile `x` with its gradient, given the output's. The hidden layer is computed again."""
    grad_first, grad_second, first_transposed, second_transposed, hidden, slopes = room
    if grad_second.shape[1] == 0:
        _linear_backward(x, grad, first_transposed, grad_first, rows)
        return
    _linear(hidden, x, first, rows)
    values = shifted(hidden, 0)
    activate_with_slopes(values, shifted(slopes, 0), values, np.int64(SILU), rows * hidden.shape[1])
    _linear_backward(hidden, grad, second_transposed, grad_second, rows)
    multiply(_matrix(hidden), _matrix(slopes), rows, hidden.shape[1])
    _linear_backward(x, hidden, first_transposed, grad_first, rows)


@njit(inline="always")
def copy_values(target: np.ndarray, target_at: int, source: np.ndarray, source_at: int, count: int) -> None:
    for offset in range(0, count, LANES):
        store(target, target_at + offset, load(source, source_at + offset, LANES))
