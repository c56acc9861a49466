"""Cubic splines in float32 on a CPU, in Numba.

At most four splines are non-zero at any input. So an input needs four rows of the weight and the row for SiLU,
whatever the grid size, where a matrix product would read nine rows on the default grid.

Outputs are worked through in panels that fit the registers: here the weight is [panels, inputs, basis, width].
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import torch
from numba import literally, njit, prange
from torch import Tensor

from gns_kan.nn.spline import Grid
from gns_kan.runtime.simd import as_indices, copysign, floor, index, item, load, maximum, minimum, store, total

# A tile is so many rows by so many inputs. It stays in the first-level cache with its weights.
ROWS = 32
INPUTS = 8

# A tile's basis is held in a table [ROWS, FIELDS, INPUTS]. These are the offsets of its fields.
FIRST = 0  # the number of the first non-zero spline
VALUES = 1  # four splines, then SiLU
SLOPES = 6  # their five derivatives
FIELDS = 11

PIECE = 16
"""The backward pass takes so many columns of a panel at a time, as its ten factors leave fewer registers free."""

_FlatGrid = tuple[int, float, float]
"""The number of splines, and the `Grid`'s scale and shift."""
_Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Those of the output, of the input and of the weight."""


@njit(inline="always")
def _tabulate(
    table: np.ndarray, x: np.ndarray, sigmoid: np.ndarray, top: int, rows: int, left: int, grid: _FlatGrid, slopes: bool
) -> None:
    """Fill the table for the tile whose corner is at row `top` and input `left`."""
    splines, scale, shift = grid
    for row in range(rows):
        source = (top + row) * x.shape[1] + left
        entry = row * FIELDS * INPUTS
        value = load(x, source, INPUTS)
        gate = load(sigmoid, source, INPUTS)
        u = value * scale + shift
        first = minimum(maximum(floor(u) - 1, 0), splines - 4)
        store(table, entry + FIRST * INPUTS, as_indices(first))
        for j in range(4):
            offset = u - first - j
            distance = copysign(offset, 1)
            outer = maximum(2 - distance, 0)
            inner = maximum(1 - distance, 0)
            spline = outer * outer * outer * (1 / 6) - inner * inner * inner * (4 / 6)
            store(table, entry + (VALUES + j) * INPUTS, spline)
            if slopes:
                slope = (inner * inner * 2 - outer * outer * 0.5) * copysign(scale, offset)
                store(table, entry + (SLOPES + j) * INPUTS, slope)
        store(table, entry + (VALUES + 4) * INPUTS, value * gate)
        if slopes:
            store(table, entry + (SLOPES + 4) * INPUTS, gate + gate * value * (1 - gate))


@njit(inline="always")
def _read_basis(table: np.ndarray, at: int) -> tuple[tuple[float, float, float, float], float]:
    """The four splines and SiLU, or their slopes, from the offset `at` on."""
    splines = (item(table, at), item(table, at + INPUTS), item(table, at + 2 * INPUTS), item(table, at + 3 * INPUTS))
    return splines, item(table, at + 4 * INPUTS)


@njit(cache=True, nogil=True)
def _forward_rows(
    x: np.ndarray,
    sigmoid: np.ndarray,
    weight: np.ndarray,
    y: np.ndarray,
    grid: _FlatGrid,
    begin: int,
    end: int,
    width: int,
) -> None:
    literally(width)
    panels, inputs, basis, _ = weight.shape
    table = np.empty(ROWS * FIELDS * INPUTS, np.float32)
    for top in range(begin, end, ROWS):
        rows = min(ROWS, end - top)
        y[top : top + rows] = 0
        for left in range(0, inputs, INPUTS):
            _tabulate(table, x, sigmoid, top, rows, left, grid, False)
            for panel in range(panels):
                for row in range(rows):
                    target = ((top + row) * panels + panel) * width
                    result = load(y, target, width)
                    for lane in range(min(INPUTS, inputs - left)):
                        entry = row * FIELDS * INPUTS + lane
                        start = (panel * inputs + left + lane) * basis
                        first = start + index(table, entry + FIRST * INPUTS)
                        splines, silu = _read_basis(table, entry + VALUES * INPUTS)
                        result = result + silu * load(weight, (start + basis - 1) * width, width)
                        for j in range(4):
                            result = result + splines[j] * load(weight, (first + j) * width, width)
                    store(y, target, result)


@njit(cache=True, nogil=True)
def _backward_rows(
    x: np.ndarray,
    sigmoid: np.ndarray,
    weight: np.ndarray,
    grads: _Gradients,
    grid: _FlatGrid,
    begin: int,
    end: int,
    width: int,
) -> None:
    literally(width)
    grad_y, grad_x, grad_weight = grads
    panels, inputs, basis, _ = weight.shape
    table = np.empty(ROWS * FIELDS * INPUTS, np.float32)
    grad_weight[:] = 0
    for top in range(begin, end, ROWS):
        rows = min(ROWS, end - top)
        grad_x[top : top + rows] = 0
        for left in range(0, inputs, INPUTS):
            _tabulate(table, x, sigmoid, top, rows, left, grid, True)
            for panel in range(panels):
                for lane in range(min(INPUTS, inputs - left)):
                    start = (panel * inputs + left + lane) * basis
                    last = (start + basis - 1) * width
                    for row in range(rows):
                        entry = row * FIELDS * INPUTS + lane
                        source = ((top + row) * panels + panel) * width
                        first = (start + index(table, entry + FIRST * INPUTS)) * width
                        splines, silu = _read_basis(table, entry + VALUES * INPUTS)
                        slopes, silu_slope = _read_basis(table, entry + SLOPES * INPUTS)
                        result = load(grad_y, source, PIECE) * 0
                        for column in range(0, width, PIECE):
                            grad = load(grad_y, source + column, PIECE)
                            slope = silu_slope * load(weight, last + column, PIECE)
                            store(grad_weight, last + column, load(grad_weight, last + column, PIECE) + silu * grad)
                            for j in range(4):
                                at = first + j * width + column
                                slope = slope + slopes[j] * load(weight, at, PIECE)
                                store(grad_weight, at, load(grad_weight, at, PIECE) + splines[j] * grad)
                            result = result + slope * grad
                        target = (top + row) * inputs + left + lane
                        store(grad_x, target, item(grad_x, target) + total(result))


@cache
def _kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """The two passes for one panel width, each with its rows split into parts for the threads."""

    @njit(cache=True, nogil=True, parallel=True)
    def forward(
        x: np.ndarray,
        sigmoid: np.ndarray,
        weight: np.ndarray,
        y: np.ndarray,
        bounds: np.ndarray,
        scale: float,
        shift: float,
    ) -> None:
        grid = weight.shape[2] - 1, scale, shift
        if len(bounds) == 2:  # the thread pool is not entered, as it cannot be in a forked worker
            return _forward_rows(x, sigmoid, weight, y, grid, bounds[0], bounds[1], width)
        for part in prange(len(bounds) - 1):
            _forward_rows(x, sigmoid, weight, y, grid, bounds[part], bounds[part + 1], width)

    @njit(cache=True, nogil=True, parallel=True)
    def backward(
        x: np.ndarray,
        sigmoid: np.ndarray,
        weight: np.ndarray,
        grad_y: np.ndarray,
        grad_x: np.ndarray,
        partial_grads: np.ndarray,
        bounds: np.ndarray,
        scale: float,
        shift: float,
    ) -> None:
        grid = weight.shape[2] - 1, scale, shift
        if len(bounds) == 2:
            return _backward_rows(
                x, sigmoid, weight, (grad_y, grad_x, partial_grads[0]), grid, bounds[0], bounds[1], width
            )
        for part in prange(len(bounds) - 1):
            _backward_rows(
                x, sigmoid, weight, (grad_y, grad_x, partial_grads[part]), grid, bounds[part], bounds[part + 1], width
            )

    return forward, backward


@cache
def _start_threads() -> None:
    threads = torch.get_num_threads()
    numba.get_num_threads()  # starts Numba's pool, which resets the OpenMP thread count that torch shares
    torch.set_num_threads(threads)


def _row_bounds(rows: int) -> np.ndarray:
    """Where each thread's rows begin and end."""
    _start_threads()
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    parts = max(1, min(threads, rows // ROWS))
    return np.arange(parts + 1) * rows // parts


def _padded(tensor: Tensor, multiple: int) -> Tensor:
    missing = -tensor.shape[-1] % multiple
    return (torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor).detach()


class _Operands(NamedTuple):
    """What both passes read, padded to whole vectors."""

    x: np.ndarray
    sigmoid: np.ndarray
    weight: np.ndarray
    """[panels, inputs, basis, width]."""


def _operands(x: Tensor, weight: Tensor) -> tuple[int, _Operands]:
    """The panel width, and the operands for it."""
    width = next((width for width in (16, 32) if weight.shape[2] <= width), 64)
    panels = _padded(weight, width).unflatten(2, (-1, width)).permute(2, 0, 1, 3).contiguous()
    x = _padded(x, INPUTS)
    return width, _Operands(x.numpy(), x.sigmoid().numpy(), panels.numpy())


def forward(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    width, operands = _operands(x, weight)
    y = x.new_empty(len(x), len(operands.weight) * width)
    kernel, _ = _kernels(width)
    kernel(*operands, y.numpy(), _row_bounds(len(x)), grid.scale, grid.shift)
    return y[:, : weight.shape[2]].contiguous()


def backward(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    width, operands = _operands(x, weight)
    bounds = _row_bounds(len(x))
    grad_x = torch.empty_like(x)
    partial_grads = x.new_empty(len(bounds) - 1, *operands.weight.shape)  # the weight's, from each thread
    grads = _padded(grad, width).numpy(), grad_x.numpy(), partial_grads.numpy()
    _, kernel = _kernels(width)
    kernel(*operands, *grads, bounds, grid.scale, grid.shift)
    return grad_x, partial_grads.sum(0).permute(1, 2, 0, 3).flatten(2)[:, :, : weight.shape[2]]
