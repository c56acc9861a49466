"""The cubic splines of a KAN layer on a tile.

At most four splines are non-zero at any input. So an input needs four rows of the weight, whatever the grid size,
where a matrix product would read eight on the default grid. Its slope is a quadratic spline whose weights are the
differences of those rows, and needs three.
"""

from typing import Any

from gns_kan.nn.kernels.tiles.layout import TABLE_WIDTH, padded, stride_for
from gns_kan.nn.kernels.tiles.matrix import LANES, Matrix, part_of_kernel
from gns_kan.runtime.simd import as_indices, floor, index, item, load, maximum, minimum, shifted, store, total

INPUTS = 8
"""So many inputs are taken at a time. Their weights stay in the first-level cache."""

# Their splines are held in a table. These are the offsets of the fields in a row of it.
FIRST = 0  # where the first non-zero spline's row lies among the input's weights
VALUES = INPUTS  # the four cubic splines
SLOPES = 5 * INPUTS  # the three quadratic ones


@part_of_kernel
def _tabulate(table: Any, x: Matrix, layer: Any, rows: int, left: int, slopes: bool) -> None:
    """Fill the table for the inputs from `left` on."""
    scale = layer.scale
    shift = layer.shift
    highest = layer.count + 1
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


def _panel_sums(width: int) -> Any:
    """Adds the table's splines to as many panels of `width` columns as fit from `left` on, and returns their end."""

    @part_of_kernel
    def panels(y: Matrix, table: Any, weight: Matrix, per_input: int, rows: int, inputs: int, left: int, columns: int) -> int:
        while left + width <= columns:
            for row in range(rows):
                result = load(y.data, row * y.stride + left, width)
                for lane in range(inputs):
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


_panels_of_64 = _panel_sums(64)
_panels_of_32 = _panel_sums(32)
_panels_of_16 = _panel_sums(16)


@part_of_kernel
def add_splines(y: Matrix, x: Matrix, layer: Any, weights: Any, table: Any, rows: int) -> None:
    columns = padded(layer.outputs)
    stride = stride_for(layer.outputs)
    per_input = (layer.count + 3) * stride
    for start in range(0, layer.inputs, INPUTS):
        _tabulate(table, x, layer, rows, start, rows < 0)
        weight = Matrix(shifted(weights, layer.splines + start * per_input), stride)
        inputs = min(INPUTS, layer.inputs - start)
        left = _panels_of_64(y, table, weight, per_input, rows, inputs, columns - columns, columns)
        left = _panels_of_32(y, table, weight, per_input, rows, inputs, left, columns)
        _panels_of_16(y, table, weight, per_input, rows, inputs, left, columns)


@part_of_kernel
def add_spline_gradients(
    grad_x: Matrix, grad_y: Matrix, x: Matrix, layer: Any, backward_weights: Any, grad_weights: Any, table: Any, rows: int
) -> None:
    """Add to the gradients of the inputs and of the weights."""
    columns = padded(layer.outputs)
    stride = stride_for(layer.outputs)
    per_input = (layer.count + 3) * stride
    together = max(1, min(INPUTS, 256 // columns))
    for start in range(0, layer.inputs, INPUTS):
        _tabulate(table, x, layer, rows, start, rows > 0)
        differences = shifted(backward_weights, layer.differences + start * per_input)
        grad_weight = shifted(grad_weights, layer.splines + start * per_input)
        inputs = min(INPUTS, layer.inputs - start)
        for first_lane in range(0, inputs, together):
            for row in range(rows):
                grads = shifted(grad_y.data, row * grad_y.stride)
                for lane in range(first_lane, min(inputs, first_lane + together)):
                    entry = shifted(table, row * TABLE_WIDTH + lane)
                    first = lane * per_input + index(entry, FIRST)
                    value0 = item(entry, VALUES)
                    value1 = item(entry, VALUES + INPUTS)
                    value2 = item(entry, VALUES + 2 * INPUTS)
                    value3 = item(entry, VALUES + 3 * INPUTS)
                    slope0 = item(entry, SLOPES)
                    slope1 = item(entry, SLOPES + INPUTS)
                    slope2 = item(entry, SLOPES + 2 * INPUTS)
                    result = load(table, VALUES, LANES) * 0
                    for column in range(0, columns, LANES):
                        grad = load(grads, column, LANES)
                        at = first + column
                        slope = slope0 * load(differences, at, LANES)
                        slope = slope + slope1 * load(differences, at + stride, LANES)
                        slope = slope + slope2 * load(differences, at + 2 * stride, LANES)
                        result = result + slope * grad
                        store(grad_weight, at, load(grad_weight, at, LANES) + value0 * grad)
                        store(grad_weight, at + stride, load(grad_weight, at + stride, LANES) + value1 * grad)
                        store(grad_weight, at + 2 * stride, load(grad_weight, at + 2 * stride, LANES) + value2 * grad)
                        store(grad_weight, at + 3 * stride, load(grad_weight, at + 3 * stride, LANES) + value3 * grad)
                    target = row * grad_x.stride + start + lane
                    store(grad_x.data, target, item(grad_x.data, target) + total(result))
