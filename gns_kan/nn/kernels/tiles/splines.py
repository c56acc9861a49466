"""The cubic splines of a KAN layer on a tile.

At most four splines are non-zero at any input. So an input needs four rows of the weight, whatever the grid size,
where a matrix product would read eight on the default grid. Its slope is a quadratic spline whose weights are the
differences of those rows, and needs three. For the weight's gradient, a tile's rows are listed by interval, so that
each interval's sums stay in registers and are stored once.

Each loop over columns is compiled for a few widths. It does as many panels of its width as fit from `left` on, and
returns where they end.
"""

from typing import Any

import numpy as np

from gns_kan.nn.kernels.tiles.layout import INPUTS, LIST_LENGTH, ROWS, TABLE_WIDTH, PackedLayer, padded, stride_for
from gns_kan.runtime.numba_compiling import part_of_kernel
from gns_kan.runtime.numba_matrix import HAS_AVX512, Matrix
from gns_kan.runtime.simd import as_indices, floor, folded, index, item, load, maximum, minimum, shifted, store, totals

# The splines of `INPUTS` inputs at a time are held in a table. These are the offsets of the fields in a row of it.
FIRST = 0  # where the first non-zero spline's row lies among the input's weights
VALUES = INPUTS  # the four cubic splines
SLOPES = 5 * INPUTS  # the three quadratic ones
INTERVAL = 8 * INPUTS  # the number of the input's interval


@part_of_kernel
def _tabulate(table: Any, x: Matrix, layer: PackedLayer, weights: Any, rows: int, left: int, slopes: bool) -> None:
    """Fill the table for the inputs from `left` on."""
    scale = item(weights, layer.grid)
    shift = item(weights, layer.grid + 1)
    highest = layer.splines + 1
    stride = stride_for(layer.outputs)
    for row in range(rows):
        entry = shifted(table, row * TABLE_WIDTH)
        u = minimum(maximum(load(x.data, row * x.stride + left, INPUTS) * scale + shift, -2), highest)
        knot = floor(u)
        after = u - knot
        before = 1 - after
        rising = after * after * 0.5
        falling = before * before * 0.5
        store(entry, FIRST, as_indices((knot + 2) * stride))
        store(entry, VALUES, falling * before * (1 / 3))
        store(entry, VALUES + INPUTS, 2 / 3 + rising * (after - 2))
        store(entry, VALUES + 2 * INPUTS, 2 / 3 + falling * (before - 2))
        store(entry, VALUES + 3 * INPUTS, rising * after * (1 / 3))
        if slopes:
            store(entry, SLOPES, falling)
            store(entry, SLOPES + INPUTS, 1 - falling - rising)
            store(entry, SLOPES + 2 * INPUTS, rising)
            store(entry, INTERVAL, as_indices(knot + 2))


def _value_panels(width: int) -> Any:
    @part_of_kernel
    def panels(y: Matrix, table: Any, weight: Matrix, per_input: int, rows: int, left: int, columns: int) -> int:
        while left + width <= columns:
            for row in range(rows):
                result = load(y.data, row * y.stride + left, width)
                for lane in range(INPUTS):
                    entry = shifted(table, row * TABLE_WIDTH + lane)
                    first = shifted(weight.data, lane * per_input + left + index(entry, FIRST))
                    added = item(entry, VALUES) * load(first, 0, width)
                    for j in range(1, 4):
                        added = added + item(entry, VALUES + j * INPUTS) * load(first, j * weight.stride, width)
                    result = result + added
                store(y.data, row * y.stride + left, result)
            left += width
        return left

    return panels


def _slope_panels(width: int) -> Any:
    @part_of_kernel
    def panels(
        grad_x: Matrix, grad_y: Matrix, table: Any, weight: Matrix, per_input: int, rows: int, left: int, columns: int
    ) -> int:
        products = shifted(table, ROWS * TABLE_WIDTH)
        while left + width <= columns:
            for row in range(rows):
                grad = load(grad_y.data, row * grad_y.stride + left, width)
                for lane in range(INPUTS):
                    entry = shifted(table, row * TABLE_WIDTH + lane)
                    first = shifted(weight.data, lane * per_input + left + index(entry, FIRST))
                    slope = item(entry, SLOPES) * load(first, 0, width)
                    for j in range(1, 3):
                        slope = slope + item(entry, SLOPES + j * INPUTS) * load(first, j * weight.stride, width)
                    store(products, lane * 8, folded(slope * grad))
                at = row * grad_x.stride
                store(grad_x.data, at, load(grad_x.data, at, INPUTS) + totals(load(products, 0, 64)))
            left += width
        return left

    return panels


def _interval_panels(width: int) -> Any:
    @part_of_kernel
    def panels(grad_weight: Matrix, grad_y: Matrix, table: Any, listed: Any, left: int, columns: int) -> int:
        sums, stride = grad_weight
        while left + width <= columns:
            sum0 = load(sums, left, width)
            sum1 = load(sums, left + stride, width)
            sum2 = load(sums, left + 2 * stride, width)
            sum3 = load(sums, left + 3 * stride, width)
            for place in range(index(listed, 0)):
                row = index(listed, 1 + place)
                grad = load(grad_y.data, row * grad_y.stride + left, width)
                entry = shifted(table, row * TABLE_WIDTH + VALUES)
                sum0 = sum0 + item(entry, 0) * grad
                sum1 = sum1 + item(entry, INPUTS) * grad
                sum2 = sum2 + item(entry, 2 * INPUTS) * grad
                sum3 = sum3 + item(entry, 3 * INPUTS) * grad
            store(sums, left, sum0)
            store(sums, left + stride, sum1)
            store(sums, left + 2 * stride, sum2)
            store(sums, left + 3 * stride, sum3)
            left += width
        return left

    return panels


_values_64, _values_32, _values_16 = map(_value_panels, (64, 32, 16))
_slopes_64, _slopes_32, _slopes_16 = map(_slope_panels, (64, 32, 16))
_intervals_64, _intervals_16 = map(_interval_panels, (64, 16))


@part_of_kernel
def add_splines(y: Matrix, x: Matrix, layer: PackedLayer, weights: Any, table: Any, rows: int) -> None:
    columns = padded(layer.outputs)
    stride = stride_for(layer.outputs)
    per_input = (layer.splines + 3) * stride
    for start in range(0, layer.inputs, INPUTS):
        _tabulate(table, x, layer, weights, rows, start, np.bool_(False))
        weight = Matrix(shifted(weights, layer.spline_weight + start * per_input), stride)
        left = _values_64(y, table, weight, per_input, rows, np.int64(0), columns)
        left = _values_32(y, table, weight, per_input, rows, left, columns)
        _values_16(y, table, weight, per_input, rows, left, columns)


@part_of_kernel
def _list_by_interval(lists: Any, table: Any, rows: int, intervals: int) -> None:
    """`lists` is [intervals, INPUTS, LIST_LENGTH] of int32. Each has its length, and then its rows."""
    for number in range(intervals * INPUTS):
        store(lists, number * LIST_LENGTH, np.int32(0))
    for row in range(rows):
        for lane in range(INPUTS):
            listed = shifted(lists, (index(table, row * TABLE_WIDTH + INTERVAL + lane) * INPUTS + lane) * LIST_LENGTH)
            length = index(listed, 0) + 1
            store(listed, 0, np.int32(length))
            store(listed, length, np.int32(row))


@part_of_kernel
def add_spline_gradients(
    grad_x: Matrix, grad_y: Matrix, x: Matrix, layer: PackedLayer, all_weights: Any, table: Any, rows: int
) -> None:
    """Add to the gradient of the weights, and to that of the inputs unless it has the stride 0.

    `all_weights` points to the packed weights, to those for the backward pass, and to the gradient.
    """
    weights, backward_weights, grad_weights = all_weights
    columns = padded(layer.outputs)
    stride = stride_for(layer.outputs)
    per_input = (layer.splines + 3) * stride
    lists = shifted(table, ROWS * TABLE_WIDTH)
    for start in range(0, layer.inputs, INPUTS):
        _tabulate(table, x, layer, weights, rows, start, np.bool_(True))
        if grad_x.stride:
            grads = Matrix(shifted(grad_x.data, start), grad_x.stride)
            differences = Matrix(shifted(backward_weights, layer.differences + start * per_input), stride)
            left = _slopes_64(grads, grad_y, table, differences, per_input, rows, np.int64(0), columns)
            left = _slopes_32(grads, grad_y, table, differences, per_input, rows, left, columns)
            _slopes_16(grads, grad_y, table, differences, per_input, rows, left, columns)
        _list_by_interval(lists, table, rows, layer.splines + 4)
        for lane in range(min(INPUTS, layer.inputs - start)):
            for interval in range(layer.splines + 4):
                listed = shifted(lists, (interval * INPUTS + lane) * LIST_LENGTH)
                if index(listed, 0):
                    first = layer.spline_weight + (start + lane) * per_input + interval * stride
                    sums = Matrix(shifted(grad_weights, first), stride)
                    left = np.int64(0)
                    if HAS_AVX512:
                        left = _intervals_64(sums, grad_y, shifted(table, lane), listed, left, columns)
                    _intervals_16(sums, grad_y, shifted(table, lane), listed, left, columns)
