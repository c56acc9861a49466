"""Where a network's packed weights lie in one flat array, and where its layers' outputs lie in a tile.

A layer is `activation(x) @ weight + bias`, to which a KAN's adds its splines. Its packed parts are:

- `weight` [inputs + 1, stride], whose last row is the bias;
- `splines` [inputs * (count + 3) + 4, stride]. Three rows of zeros stand before and after each input's `count` rows,
  so that an input off the grid needs no test.

A layer norm's weight and bias follow the last layer, and then a mask that is 1 for the columns that are not padding.
The weights' gradients lie alike. The backward pass also reads `transposed` weights and the splines' `differences`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from gns_kan.nn.kernels.tiles.matrix import LANES

ROWS = 96
"""Of a tile."""
TILES = 5
"""That a thread works in."""
TABLE_WIDTH = 64
"""Of a row in the table of splines."""

IDENTITY, SILU, RELU = range(3)


class LayerShape(NamedTuple):
    inputs: int
    outputs: int
    activation: int
    """Of its inputs."""
    count: int = 0
    """Of the cubic splines on each input; 0 for a linear layer."""
    scale: float = 0.0
    shift: float = 0.0


LAYER = np.dtype(
    [(name, np.float64 if kind is float else np.int64) for name, kind in LayerShape.__annotations__.items()]
    + [(name, np.int64) for name in ("weight", "splines", "transposed", "differences", "saved")]
)
"""A `LayerShape`, the offsets of its parts, and that of its output among the values that are saved of a row."""


class Layout(NamedTuple):
    layers: np.ndarray
    """Of `LAYER`."""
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
    scratch_size: int
    """Of a thread's tiles, a row of zeros, a table of splines, and room for one tile's saved values."""


@register_jitable
def padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@register_jitable
def stride_for(width: int) -> int:
    """Of a matrix whose columns are walked down. Rows a large power of 2 apart would share few sets of the cache."""
    return padded(width) + LANES * (padded(width) % 64 == 0)


@register_jitable
def spline_rows(inputs: int, count: int) -> int:
    return inputs * (count + 3) + 4 if count else 0


@cache
def layout_of(shapes: tuple[LayerShape, ...]) -> Layout:
    layers = []
    size = backward_size = saved_width = 0
    for shape in shapes:
        weight_size = (shape.inputs + 1) * stride_for(shape.outputs)
        splines_size = spline_rows(shape.inputs, shape.count) * stride_for(shape.outputs)
        transposed_size = shape.outputs * stride_for(shape.inputs)
        layers.append((*shape, size, size + weight_size, backward_size, backward_size + transposed_size, saved_width))
        size += weight_size + splines_size
        backward_size += transposed_size + splines_size
        saved_width += padded(shape.outputs)
    norm_size = 3 * padded(shapes[-1].outputs)
    widest = padded(max(max(shape.inputs, shape.outputs) for shape in shapes))
    scratch_size = (TILES * ROWS + 1) * (widest + LANES) + ROWS * (TABLE_WIDTH + saved_width + 1)
    return Layout(np.array(layers, LAYER), size, size + norm_size, backward_size, saved_width, widest, scratch_size)
