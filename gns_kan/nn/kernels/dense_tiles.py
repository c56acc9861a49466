"""A network of one hidden layer on a tile of rows that stays in the first-level cache, in float32, in Numba.

A weight is [inputs + 1, outputs], with the bias as its last row. Every width is a multiple of `LANES`. The network is
`silu(x @ first) @ second`, or `x @ first` alone if `second` has no columns.
"""

from typing import Any

import numpy as np
from numba import njit

from gns_kan.runtime.simd import as_indices, floor, item, load, maximum, minimum, store

LANES = 16
ROWS = 32
"""Of a tile."""
BLOCK = 8
"""Rows whose sums stay in registers. Tiles are computed up to a multiple of it."""


@njit(inline="always")
def new_tile(width: int) -> np.ndarray:
    return np.zeros((ROWS, width), np.float32)


@njit(inline="always")
def _sigmoid(x: Any) -> Any:
    power = minimum(maximum(x * -1.4426950408889634, -60), 60)  # exp(-x) = 2 ** power
    whole = floor(power + 0.5)
    rest = (power - whole) * 0.6931471805599453
    series = 1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24 + rest * (1 / 120 + rest * (1 / 720))))))
    return 1 / (1 + series * as_indices((whole + 127) * 2**23))  # the bits of 2 ** whole


@njit(cache=True, nogil=True)
def _add_product(c: np.ndarray, a: np.ndarray, row: int, step: int, b: np.ndarray, rows: int, depth: int) -> None:
    """`c[i] += sum over k of a.flat[i * row + k * step] * b[k]`, for i up to `rows` and k up to `depth`."""
    width = c.shape[1]
    for top in range(0, rows, BLOCK):
        for left in range(0, width, LANES):
            at = top * width + left
            c0 = load(c, at, LANES)
            c1 = load(c, at + width, LANES)
            c2 = load(c, at + 2 * width, LANES)
            c3 = load(c, at + 3 * width, LANES)
            c4 = load(c, at + 4 * width, LANES)
            c5 = load(c, at + 5 * width, LANES)
            c6 = load(c, at + 6 * width, LANES)
            c7 = load(c, at + 7 * width, LANES)
            for k in range(depth):
                factor = load(b, k * width + left, LANES)
                source = top * row + k * step
                c0 = c0 + item(a, source) * factor
                c1 = c1 + item(a, source + row) * factor
                c2 = c2 + item(a, source + 2 * row) * factor
                c3 = c3 + item(a, source + 3 * row) * factor
                c4 = c4 + item(a, source + 4 * row) * factor
                c5 = c5 + item(a, source + 5 * row) * factor
                c6 = c6 + item(a, source + 6 * row) * factor
                c7 = c7 + item(a, source + 7 * row) * factor
            store(c, at, c0)
            store(c, at + width, c1)
            store(c, at + 2 * width, c2)
            store(c, at + 3 * width, c3)
            store(c, at + 4 * width, c4)
            store(c, at + 5 * width, c5)
            store(c, at + 6 * width, c6)
            store(c, at + 7 * width, c7)


@njit(cache=True, nogil=True)
def _linear(y: np.ndarray, x: np.ndarray, weight: np.ndarray, rows: int) -> None:
    inputs = x.shape[1]
    width = y.shape[1]
    for left in range(0, width, LANES):
        bias = load(weight, inputs * width + left, LANES)
        for row in range(ROWS):
            store(y, row * width + left, bias)
    _add_product(y, x, inputs, 1, weight, rows, inputs)


@njit(cache=True, nogil=True)
def _linear_backward(
    x: np.ndarray, grad: np.ndarray, transposed: np.ndarray, grad_weight: np.ndarray, rows: int
) -> None:
    """Add to the weight's gradient, and overwrite `x` with its own."""
    inputs = x.shape[1]
    width = grad.shape[1]
    _add_product(grad_weight, x, 1, inputs, grad, inputs, rows)
    for left in range(0, width, LANES):
        total = load(grad_weight, inputs * width + left, LANES)
        for row in range(rows):
            total = total + load(grad, row * width + left, LANES)
        store(grad_weight, inputs * width + left, total)
    x[:] = 0
    _add_product(x, grad, width, 1, transposed, rows, width)


@njit(inline="always")
def forward_tile(x: np.ndarray, first: Any, second: Any, hidden: np.ndarray, y: np.ndarray, rows: int) -> None:
    """Fill the tile `y` from the tile `x`. `hidden` is room to work in."""
    if second.shape[1] == 0:
        _linear(y, x, first, rows)
    else:
        _linear(hidden, x, first, rows)
        for at in range(0, rows * hidden.shape[1], LANES):
            value = load(hidden, at, LANES)
            store(hidden, at, value * _sigmoid(value))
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
    for at in range(0, rows * hidden.shape[1], LANES):
        value = load(hidden, at, LANES)
        gate = _sigmoid(value)
        store(hidden, at, value * gate)
        store(slopes, at, gate + gate * value * (1 - gate))
    _linear_backward(hidden, grad, second_transposed, grad_second, rows)
    for at in range(0, rows * hidden.shape[1], LANES):
        store(hidden, at, load(hidden, at, LANES) * load(slopes, at, LANES))
    _linear_backward(x, hidden, first_transposed, grad_first, rows)


@njit(inline="always")
def copy_values(target: np.ndarray, target_at: int, source: np.ndarray, source_at: int, count: int) -> None:
    for offset in range(0, count, LANES):
        store(target, target_at + offset, load(source, source_at + offset, LANES))
