"""What is done to each row of a tile: gathering and adding, the activation, and the layer norm."""

import math
from typing import Any, NamedTuple

import numpy as np

from gns_kan.nn.kernels.tiles.layout import ROWS, SILU, padded
from gns_kan.runtime.numba_compiling import part_of_kernel
from gns_kan.runtime.numba_matrix import HAS_AVX512, LANES, Matrix
from gns_kan.runtime.simd import as_exponents, heaviside, item, load, maximum, minimum, shifted, store, total

IN_ORDER = np.arange(ROWS, dtype=np.int64)
RUN = 64 if HAS_AVX512 else 32
"""So many activations are computed at a time. Each is a long chain of operations, and four chains fill the CPU."""
LOG2_E = math.log2(math.e)
ROUNDING = 1.5 * 2**23 + 127
"""A float32 this large has no fraction, so adding it rounds."""


class Picked(NamedTuple):
    """Some rows of a matrix."""

    data: Any
    stride: int
    numbers: Any
    """A pointer to the rows' numbers."""


@part_of_kernel
def in_order(matrix: Matrix) -> Picked:
    return Picked(matrix.data, matrix.stride, shifted(IN_ORDER, 0))


@part_of_kernel
def add_rows(target: Picked, a: Picked, b: Picked, rows: int, width: int) -> None:
    """`target = a + b`, a row after the other. With a row of zeros it copies, and with `target` as `a` it scatters."""
    whole = width - width % LANES
    for row in range(rows):
        target_row = shifted(target.data, item(target.numbers, row) * target.stride)
        a_row = shifted(a.data, item(a.numbers, row) * a.stride)
        b_row = shifted(b.data, item(b.numbers, row) * b.stride)
        for column in range(0, whole, LANES):
            store(target_row, column, load(a_row, column, LANES) + load(b_row, column, LANES))
        for column in range(whole, width):
            store(target_row, column, load(a_row, column, 1) + load(b_row, column, 1))


@part_of_kernel
def _one_plus_exp_minus(x: Any) -> Any:
    """`1 + exp(-x)`, from `2 ** (whole + rest)`. The polynomial is within 1e-7 of `2 ** rest`."""
    bounded = minimum(maximum(x, -40), 40)
    biased = bounded * -LOG2_E + ROUNDING  # its lowest bits are those of whole + 127
    rest = bounded * -LOG2_E + (ROUNDING - biased)
    series = 1 + rest * (
        0.693147 + rest * (0.24022242 + rest * (0.055507336 + rest * (0.009671514 + rest * 0.0013264728)))
    )
    return 1 + series * as_exponents(biased)


@part_of_kernel
def activate(values: Any, x: Any, activation: int, count: int) -> None:
    """SiLU or ReLU of `count` numbers, rounded up to a multiple of `RUN`."""
    for at in range(0, count, RUN):
        value = load(x, at, RUN)
        store(values, at, value / _one_plus_exp_minus(value) if activation == SILU else value * heaviside(value))


@part_of_kernel
def activate_with_slopes(values: Any, slopes: Any, x: Any, activation: int, count: int) -> None:
    for at in range(0, count, RUN):
        value = load(x, at, RUN)
        gate = 1 / _one_plus_exp_minus(value) if activation == SILU else heaviside(value)
        activated = value * gate
        store(values, at, activated)
        store(slopes, at, gate + activated * (1 - gate))


@part_of_kernel
def add_column_sums(sums: Any, x: Matrix, rows: int, width: int) -> None:
    for column in range(0, width, LANES):
        even = load(sums, column, LANES)
        odd = load(x.data, (rows - 1) * x.stride + column, LANES) * (rows % 2)
        for row in range(0, rows - 1, 2):  # in two sums, as each addition waits for the one before it
            even = even + load(x.data, row * x.stride + column, LANES)
            odd = odd + load(x.data, (row + 1) * x.stride + column, LANES)
        store(sums, column, even + odd)


@part_of_kernel
def multiply(target: Matrix, factors: Matrix, rows: int, width: int) -> None:
    for row in range(rows):
        for column in range(0, width, LANES):
            at = row * target.stride + column
            store(
                target.data, at, load(target.data, at, LANES) * load(factors.data, row * factors.stride + column, LANES)
            )


@part_of_kernel
def normalise(y: Matrix, x: Matrix, scales: Any, norm: Any, rows: int, width: int) -> None:
    """`y` is the layer norm of `x`. `x` is left standardised, and `scales` [rows] has what it was multiplied by.

    Each stage is done for all rows before the next, or a row would wait for its own sums.
    """
    columns = padded(width)
    mask = shifted(norm, 2 * columns)
    epsilon = item(norm, 3 * columns)
    share = np.float32(1 / width)
    for row in range(rows):
        values = shifted(x.data, row * x.stride)
        sums = load(values, 0, LANES)
        for column in range(LANES, columns, LANES):
            sums = sums + load(values, column, LANES)
        store(scales, row, total(sums) * share)
    for row in range(rows):
        values = shifted(x.data, row * x.stride)
        mean = item(scales, row)
        squares = load(mask, 0, LANES) * 0
        for column in range(0, columns, LANES):
            centred = load(values, column, LANES) - mean * load(mask, column, LANES)
            store(values, column, centred)
            squares = squares + centred * centred
        store(scales, row, total(squares) * share)
    for row in range(rows):
        store(scales, row, np.float32(1) / math.sqrt(item(scales, row) + epsilon))
    for row in range(rows):
        values = shifted(x.data, row * x.stride)
        scale = item(scales, row)
        for column in range(0, columns, LANES):
            standard = load(values, column, LANES) * scale
            store(values, column, standard)
            result = standard * load(norm, column, LANES) + load(norm, columns + column, LANES)
            store(y.data, row * y.stride + column, result)


@part_of_kernel
def normalise_backward(grad: Matrix, x: Matrix, scales: Any, norm: Any, grad_norm: Any, rows: int, width: int) -> None:
    """Turn the gradient of `normalise`'s output into that of its input, and add to that of the `norm`."""
    columns = padded(width)
    mask = shifted(norm, 2 * columns)
    share = np.float32(1 / width)
    for row in range(rows):
        grads = shifted(grad.data, row * grad.stride)
        values = shifted(x.data, row * x.stride)
        sums = products = load(mask, 0, LANES) * 0
        for column in range(0, columns, LANES):
            given = load(grads, column, LANES)
            standard = load(values, column, LANES)
            store(grad_norm, column, load(grad_norm, column, LANES) + given * standard)
            store(grad_norm, columns + column, load(grad_norm, columns + column, LANES) + given)
            weighted = given * load(norm, column, LANES)
            sums = sums + weighted
            products = products + weighted * standard
        mean = total(sums) * share
        along = total(products) * share
        scale = item(scales, row)
        for column in range(0, columns, LANES):
            weighted = load(grads, column, LANES) * load(norm, column, LANES)
            across = weighted - mean * load(mask, column, LANES) - along * load(values, column, LANES)
            store(grads, column, across * scale)
