"""From a layer's parameters to its packed weights, and from their gradients back."""

from typing import Any, NamedTuple

import numpy as np

from gns_kan.nn.kernels.tiles.layout import PackedLayer, layer_at, padded, spline_rows, stride_for
from gns_kan.runtime.numba_compiling import kernel, part_of_kernel
from gns_kan.runtime.numba_matrix import LANES
from gns_kan.runtime.simd import floats_at, integers_at, item, load, shifted, store


class Addresses(NamedTuple):
    """Of a layer's contiguous parameters, or of their gradients. 0 stands for one that it lacks."""

    weight: int
    """[outputs, inputs]."""
    bias: int
    splines: int
    """[outputs, inputs, count]."""
    scaler: int
    """[outputs, inputs]."""


class Window(NamedTuple):
    """Which part of a layer's parameters a packed layer holds, and where."""

    inputs: int
    """Of the whole parameters, as are the `outputs`."""
    outputs: int
    first_input: int
    """The parameters' input that is the packed layer's first."""
    layer: int
    first_column: int
    """The packed layer's column that holds the parameters' first output."""
    has_bias: int


@part_of_kernel
def _window_starts(packed: int, layer: PackedLayer, window: Window) -> tuple[Any, Any]:
    """Pointers to the window's first weight, and to its first spline weight, which follows three rows of zeros."""
    columns = shifted(floats_at(packed), window.first_column)
    return shifted(columns, layer.weight), shifted(columns, layer.spline_weight + 3 * stride_for(layer.outputs))


@kernel
def pack(packed: int, layers: int, window: Window, source: Addresses, scale: float, shift: float) -> None:
    """Into packed weights that begin as zeros."""
    layer = layer_at(integers_at(layers), window.layer)
    store(floats_at(packed), layer.grid, np.float32(scale))
    store(floats_at(packed), layer.grid + 1, np.float32(shift))
    count = layer.splines
    stride = stride_for(layer.outputs)
    weight, splines = _window_starts(packed, layer, window)
    for left in range(0, window.outputs, LANES):
        for row in range(layer.inputs):
            for column in range(left, min(window.outputs, left + LANES)):
                at = column * window.inputs + window.first_input + row
                store(weight, row * stride + column, item(floats_at(source.weight), at))
                for j in range(count):
                    value = item(floats_at(source.splines), at * count + j) * item(floats_at(source.scaler), at)
                    store(splines, (row * (count + 3) + j) * stride + column, value)
    for column in range(window.outputs if source.bias and window.has_bias else 0):
        store(weight, layer.inputs * stride + column, item(floats_at(source.bias), column))


@kernel
def unpack(packed: int, layers: int, window: Window, source: Addresses, grads: Addresses) -> None:
    """Write the window's part of the parameters' gradients, given those of the packed weights."""
    layer = layer_at(integers_at(layers), window.layer)
    count = layer.splines
    stride = stride_for(layer.outputs)
    weight, splines = _window_starts(packed, layer, window)
    for left in range(0, window.outputs, LANES):
        for row in range(layer.inputs):
            for column in range(left, min(window.outputs, left + LANES)):
                at = column * window.inputs + window.first_input + row
                store(floats_at(grads.weight), at, item(weight, row * stride + column))
                if count:
                    scaler = item(floats_at(source.scaler), at)
                    grad_scaler = np.float32(0)
                    for j in range(count):
                        grad = item(splines, (row * (count + 3) + j) * stride + column)
                        store(floats_at(grads.splines), at * count + j, grad * scaler)
                        grad_scaler += grad * item(floats_at(source.splines), at * count + j)
                    store(floats_at(grads.scaler), at, grad_scaler)
    for column in range(window.outputs if source.bias and window.has_bias else 0):
        store(floats_at(grads.bias), column, item(weight, layer.inputs * stride + column))


@kernel
def pack_norm(packed: int, norm: int, width: int, weight: int, bias: int, epsilon: float) -> None:
    target = shifted(floats_at(packed), norm)
    store(target, 3 * padded(width), np.float32(epsilon))
    for column in range(width):
        store(target, column, item(floats_at(weight), column))
        store(target, padded(width) + column, item(floats_at(bias), column))
        store(target, 2 * padded(width) + column, np.float32(1))


@kernel
def pack_for_backward(target: int, packed: int, layers: int, depth: int) -> None:
    """Each layer's transposed weight, and the slope of each input's spline weights from one row to the next."""
    for number in range(depth):
        layer = layer_at(integers_at(layers), number)
        stride = stride_for(layer.outputs)
        weight = shifted(floats_at(packed), layer.weight)
        for column in range(layer.outputs):
            transposed = shifted(floats_at(target), layer.transposed + column * stride_for(layer.inputs))
            for row in range(padded(layer.inputs)):
                store(transposed, row, item(weight, row * stride + column) if row < layer.inputs else np.float32(0))
        splines = shifted(floats_at(packed), layer.spline_weight)
        differences = shifted(floats_at(target), layer.differences)
        scale = item(floats_at(packed), layer.grid)
        for at in range(0, (spline_rows(layer.inputs, layer.splines) - 1) * stride, LANES):
            store(differences, at, (load(splines, at + stride, LANES) - load(splines, at, LANES)) * scale)
