"""The operations of `nn.grid_layers` and their gradients, in float32 on a CPU, in Numba.

Inputs are gathered a tile at a time, and never held for all rows. Indices are not checked.
"""

from typing import Any

import numpy as np
from numba import njit

from gns_kan.nn.kernels.dense_tiles import ROWS, backward_room, backward_tile, copy_values, forward_tile, new_tile
from gns_kan.runtime.numba_matrix import LANES
from gns_kan.runtime.simd import item, load, store, total


@njit(inline="always")
def _output_width(first: np.ndarray, second: np.ndarray) -> int:
    return second.shape[1] or first.shape[1]


@njit(cache=True, nogil=True)
def _gather(tile: np.ndarray, nodes: np.ndarray, table: np.ndarray, top: int, rows: int) -> None:
    count, width = nodes.shape
    slots = table.shape[1]
    zeros = load(np.zeros(LANES, np.float32), 0, LANES)
    for row in range(rows):
        for slot in range(slots):
            node = table[np.uint64(top + row), np.uint64(slot)]
            at = (row * slots + slot) * width
            for left in range(0, width, LANES):
                store(tile, at + left, load(nodes, node * width + left, LANES) if node < count else zeros)


@njit(cache=True, nogil=True)
def on_gathered(nodes: np.ndarray, table: np.ndarray, first: np.ndarray, second: np.ndarray, residual: bool) -> Any:
    width = _output_width(first, second)
    result = np.empty((len(table), width), np.float32)
    x = new_tile(len(first) - 1)
    hidden = new_tile(first.shape[1])
    y = new_tile(width)
    for top in range(0, len(table), ROWS):
        rows = min(ROWS, len(table) - top)
        _gather(x, nodes, table, top, rows)
        forward_tile(x, first, second, hidden, y, rows)
        for at in range(0, rows * width, LANES):
            value = load(y, at, LANES)
            store(result, top * width + at, value + load(nodes, top * width + at, LANES) if residual else value)
    return result


@njit(cache=True, nogil=True)
def on_gathered_backward(
    grad: np.ndarray, nodes: np.ndarray, table: np.ndarray, first: np.ndarray, second: np.ndarray, residual: bool
) -> Any:
    count, width = nodes.shape
    slots = table.shape[1]
    grad_nodes = grad.copy() if residual else np.zeros_like(nodes)
    room = backward_room(first, second)
    x = new_tile(len(first) - 1)
    y = new_tile(grad.shape[1])
    for top in range(0, len(table), ROWS):
        rows = min(ROWS, len(table) - top)
        _gather(x, nodes, table, top, rows)
        copy_values(y, 0, grad, top * grad.shape[1], rows * grad.shape[1])
        backward_tile(x, y, first, room, rows)
        for row in range(rows):
            for slot in range(slots):
                node = table[np.uint64(top + row), np.uint64(slot)]
                for left in range(0, width if node < count else 0, LANES):
                    at = node * width + left
                    store(
                        grad_nodes,
                        at,
                        load(grad_nodes, at, LANES) + load(x, (row * slots + slot) * width + left, LANES),
                    )
    return grad_nodes, None, room[0], room[1]


@njit(cache=True, nogil=True)
def _corner_weights(weights: np.ndarray, fractions: np.ndarray, top: int, rows: int, slope_along: int) -> None:
    """Fill `weights` [2^dim, ROWS] for a tile of particles; or with their derivatives, if `slope_along` is an axis."""
    dim = len(fractions)
    weights[0] = 1
    for axis in range(dim):
        stride = 1 << (dim - 1 - axis)
        for corner in range(0, 1 << dim, 2 * stride):
            lower = weights[corner]
            upper = weights[corner + stride]
            shares = fractions[axis, top : top + rows]
            if axis == slope_along:
                for row in range(rows):
                    upper[row] = lower[row]
                    lower[row] = -lower[row]
            else:
                for row in range(rows):
                    upper[row] = lower[row] * shares[row]
                    lower[row] -= upper[row]


@njit(cache=True, nogil=True)
def _interpolate(tile: np.ndarray, nodes: np.ndarray, corners: np.ndarray, weights: Any, top: int, rows: int) -> None:
    """Fill the tile's first columns from the nodes."""
    width = nodes.shape[1]
    for row in range(rows):
        around = corners[np.uint64(top + row)]
        for left in range(0, width, LANES):
            value = item(weights, row) * load(nodes, around[0] * width + left, LANES)
            for corner in range(1, len(around)):
                node = around[np.uint64(corner)]
                value = value + item(weights, corner * ROWS + row) * load(nodes, node * width + left, LANES)
            store(tile, row * tile.shape[1] + left, value)


@njit(cache=True, nogil=True)
def _spread(tile: np.ndarray, nodes: np.ndarray, corners: np.ndarray, weights: Any, top: int, rows: int) -> None:
    """Add the tile's first columns to the nodes."""
    width = nodes.shape[1]
    for row in range(rows):
        around = corners[np.uint64(top + row)]
        for left in range(0, width, LANES):
            value = load(tile, row * tile.shape[1] + left, LANES)
            for corner in range(len(around)):
                at = around[np.uint64(corner)] * width + left
                store(nodes, at, load(nodes, at, LANES) + item(weights, corner * ROWS + row) * value)


@njit(cache=True, nogil=True)
def _fraction_gradients(
    grad_fractions: np.ndarray, tile: np.ndarray, nodes: np.ndarray, corners: Any, fractions: Any, top: int, rows: int
) -> None:
    """The gradient of the product of the tile's first columns with the interpolated nodes."""
    width = nodes.shape[1]
    slopes = np.empty((corners.shape[1], ROWS), np.float32)
    interpolated = new_tile(width)
    for axis in range(len(fractions)):
        _corner_weights(slopes, fractions, top, rows, axis)
        _interpolate(interpolated, nodes, corners, slopes, top, rows)
        for row in range(rows):
            products = load(interpolated, row * width, LANES) * load(tile, row * tile.shape[1], LANES)
            for left in range(LANES, width, LANES):
                own = load(tile, row * tile.shape[1] + left, LANES)
                products = products + load(interpolated, row * width + left, LANES) * own
            store(grad_fractions, axis * fractions.shape[1] + top + row, total(products))


@njit(cache=True, nogil=True)
def _read_columns(tile: np.ndarray, left: int, values: np.ndarray, top: int, rows: int) -> None:
    """Fill the tile from the column `left` on with `values` [width, particles]."""
    for column in range(len(values)):
        for row in range(rows):
            store(tile, row * tile.shape[1] + left + column, item(values, column * values.shape[1] + top + row))


@njit(cache=True, nogil=True)
def _write_columns(tile: np.ndarray, left: int, values: np.ndarray, top: int, rows: int) -> None:
    for column in range(len(values)):
        for row in range(rows):
            store(values, column * values.shape[1] + top + row, item(tile, row * tile.shape[1] + left + column))


@njit(cache=True, nogil=True)
def to_nodes(values: np.ndarray, fractions: np.ndarray, corners: np.ndarray, count: int) -> np.ndarray:
    nodes = np.zeros((count, len(values)), np.float32)
    tile = new_tile(len(values))
    weights = np.empty((corners.shape[1], ROWS), np.float32)
    for top in range(0, len(corners), ROWS):
        rows = min(ROWS, len(corners) - top)
        _corner_weights(weights, fractions, top, rows, -1)
        _read_columns(tile, 0, values, top, rows)
        _spread(tile, nodes, corners, weights, top, rows)
    return nodes


@njit(cache=True, nogil=True)
def to_nodes_backward(grad: np.ndarray, values: np.ndarray, fractions: Any, corners: np.ndarray, count: int) -> Any:
    grad_values = np.empty_like(values)
    grad_fractions = np.empty_like(fractions)
    tile = new_tile(len(values))
    weights = np.empty((corners.shape[1], ROWS), np.float32)
    for top in range(0, len(corners), ROWS):
        rows = min(ROWS, len(corners) - top)
        _read_columns(tile, 0, values, top, rows)
        _fraction_gradients(grad_fractions, tile, grad, corners, fractions, top, rows)
        _corner_weights(weights, fractions, top, rows, -1)
        _interpolate(tile, grad, corners, weights, top, rows)
        _write_columns(tile, 0, grad_values, top, rows)
    return grad_values, grad_fractions


@njit(cache=True, nogil=True)
def on_particles(nodes: np.ndarray, own: np.ndarray, fractions: Any, corners: Any, first: Any, second: Any) -> Any:
    width = _output_width(first, second)
    result = np.empty((width, len(corners)), np.float32)
    x = new_tile(len(first) - 1)
    hidden = new_tile(first.shape[1])
    y = new_tile(width)
    weights = np.empty((corners.shape[1], ROWS), np.float32)
    for top in range(0, len(corners), ROWS):
        rows = min(ROWS, len(corners) - top)
        _corner_weights(weights, fractions, top, rows, -1)
        _interpolate(x, nodes, corners, weights, top, rows)
        _read_columns(x, nodes.shape[1], own, top, rows)
        forward_tile(x, first, second, hidden, y, rows)
        _write_columns(y, 0, result, top, rows)
    return result


@njit(cache=True, nogil=True)
def on_particles_backward(
    grad: np.ndarray, nodes: np.ndarray, own: np.ndarray, fractions: Any, corners: Any, first: Any, second: Any
) -> Any:
    grad_nodes = np.zeros_like(nodes)
    grad_own = np.empty_like(own)
    grad_fractions = np.empty_like(fractions)
    room = backward_room(first, second)
    x = new_tile(len(first) - 1)
    y = new_tile(len(grad))
    weights = np.empty((corners.shape[1], ROWS), np.float32)
    for top in range(0, len(corners), ROWS):
        rows = min(ROWS, len(corners) - top)
        _corner_weights(weights, fractions, top, rows, -1)
        _interpolate(x, nodes, corners, weights, top, rows)
        _read_columns(x, nodes.shape[1], own, top, rows)
        _read_columns(y, 0, grad, top, rows)
        backward_tile(x, y, first, room, rows)
        _spread(x, grad_nodes, corners, weights, top, rows)
        _fraction_gradients(grad_fractions, x, nodes, corners, fractions, top, rows)
        _write_columns(x, nodes.shape[1], grad_own, top, rows)
    return grad_nodes, grad_own, grad_fractions, None, room[0], room[1]
