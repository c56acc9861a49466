"""Where a network's packed weights lie in one flat array, and where its layers' outputs lie in a tile.

A layer is `activation(x) @ weight + bias`, to which a KAN's adds its splines. Its packed parts are:

- `grid`, the scale and the shift of a `Grid`;
- `weight` [inputs + 1, stride], whose last row is the bias;
- `spline_weight` [inputs * (splines + 3) + 4, stride]. Three rows of zeros stand before and after each input's rows,
  so that an input off the grid needs no test. Inputs are padded to a multiple of `INPUTS`.

A layer norm's weight and bias follow the last layer, then a mask that is 0 for padding, and then its epsilon.
The weights' gradients lie alike. The backward pass also reads `transposed` weights and the splines' `differences`.
"""

from functools import cache
from typing import NamedTuple

import torch
from numba.extending import register_jitable
from torch import Tensor

from gns_kan.runtime.numba_matrix import LANES, STREAMS
from gns_kan.runtime.simd import tuple_reader

ROWS = 96
"""Of a tile."""
TILES = 5
"""That a thread works in."""
INPUTS = 8
"""The splines of so many inputs are taken at a time. Their weights stay in the first-level cache."""
TABLE_WIDTH = 9 * INPUTS
"""Of a row in their table."""
LIST_LENGTH = ROWS + 2
"""Room for a list of a tile's rows and its length."""

IDENTITY, SILU, RELU = range(3)


class LayerShape(NamedTuple):
    inputs: int
    outputs: int
    activation: int
    """Of its inputs."""
    has_bias: int = 0
    splines: int = 0
    """Cubic ones, on each input; 0 for a linear layer."""


class PackedLayer(NamedTuple):
    """A `LayerShape`, and the offsets of its parts."""

    inputs: int
    outputs: int
    activation: int
    has_bias: int
    splines: int
    grid: int
    weight: int
    spline_weight: int
    transposed: int
    differences: int
    saved: int
    """Of its output, among the values that are saved of a row."""


layer_at = tuple_reader(PackedLayer)


class Layout(NamedTuple):
    layers: Tensor
    """A `PackedLayer` in each row."""
    norm: int
    """The offset of the layer norm."""
    size: int
    """Of the packed weights."""
    backward_size: int
    """Of the transposed weights and the differences."""
    saved_width: int
    """Of all layers' outputs."""
    widest: int
    """Of the layers' inputs and outputs."""
    work: int
    """The multiplications in a row's matrix products."""
    scratch_size: int
    """Of a thread's tiles, a row of zeros, one tile's saved values, a table of splines with its lists, and `ahead`."""


@register_jitable
def padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@register_jitable
def stride_for(width: int) -> int:
    """Of a matrix whose columns are walked down. Rows a large power of 2 apart would share few sets of the cache."""
    return padded(width) + LANES * (padded(width) % 64 == 0)


@register_jitable
def spline_rows(inputs: int, splines: int) -> int:
    return (inputs + INPUTS - 1) // INPUTS * INPUTS * (splines + 3) + 4 if splines else 0


@cache
def layout_of(shapes: tuple[LayerShape, ...]) -> Layout:
    layers = []
    size = backward_size = saved_width = 0
    for shape in shapes:
        weight_size = (shape.inputs + 1) * stride_for(shape.outputs)
        splines_size = spline_rows(shape.inputs, shape.splines) * stride_for(shape.outputs)
        transposed_size = shape.outputs * stride_for(shape.inputs)
        weight = size + LANES
        offsets = size, weight, weight + weight_size, backward_size, backward_size + transposed_size, saved_width
        layers.append(PackedLayer(*shape, *offsets))
        size = weight + weight_size + splines_size
        backward_size += transposed_size + splines_size
        saved_width += padded(shape.outputs)
    norm_size = 3 * padded(shapes[-1].outputs) + LANES
    widest = padded(max(max(shape.inputs, shape.outputs) for shape in shapes))
    intervals = max(shape.splines for shape in shapes) + 4
    scratch_size = (TILES * ROWS + 1) * (widest + LANES) + ROWS * (saved_width + 1 + TABLE_WIDTH)
    scratch_size += intervals * INPUTS * LIST_LENGTH + 4 * STREAMS
    table = torch.tensor(layers, dtype=torch.int64, device="cpu")
    work = sum(shape.inputs * padded(shape.outputs) for shape in shapes)
    return Layout(table, size, size + norm_size, backward_size, saved_width, widest, work, scratch_size)
