"""Cubic splines in float32 on a CPU, in Numba.

At most four splines are non-zero at any input. So an input needs four rows of the weight and the row for SiLU,
whatever the grid size, where a matrix product would read nine rows on the default grid.

Outputs are worked through in panels that fit the registers: here the weight is [panels, inputs, basis, width].
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba import literally, njit, prange
from torch import Tensor

from gns_kan.nn.kernels.simd import as_indices, copysign, floor, index, item, load, maximum, minimum, store, total
from gns_kan.nn.spline import Grid

ROWS, INPUTS = 32, 8  # of a tile, which stays in the first-level cache with its weights
# A tile's table is [ROWS, FIELDS, INPUTS]. Its fields: the first non-zero spline, five values, five slopes.
FIRST, VALUES, SLOPES, FIELDS = 0, 1, 6, 11
PIECE = 16  # of a panel, in the backward pass, where ten factors take up registers


@njit(inline="always")
def _tabulate(table: Any, x: Any, sigmoid: Any, top: int, rows: int, left: int, grid: Any, slopes: bool) -> None:
    """Fill the table for the tile whose corner is at row `top` and input `left`."""
    splines, scale, shift = grid
    for row in range(rows):
        source, entry = (top + row) * x.shape[1] + left, row * FIELDS * INPUTS
        value, gate = load(x, source, INPUTS), load(sigmoid, source, INPUTS)
        u = value * scale + shift
        first = minimum(maximum(floor(u) - 1, 0), splines - 4)
        store(table, entry + FIRST * INPUTS, as_indices(first))
        for j in range(4):
            offset = u - first - j
            distance = copysign(offset, 1)
            outer, inner = maximum(2 - distance, 0), maximum(1 - distance, 0)
            spline = outer * outer * outer * (1 / 6) - inner * inner * inner * (4 / 6)
            store(table, entry + (VALUES + j) * INPUTS, spline)
            if slopes:
                slope = (inner * inner * 2 - outer * outer * 0.5) * copysign(scale, offset)
                store(table, entry + (SLOPES + j) * INPUTS, slope)
        store(table, entry + (VALUES + 4) * INPUTS, value * gate)
        if slopes:
            store(table, entry + (SLOPES + 4) * INPUTS, gate + gate * value * (1 - gate))


@njit(inline="always")
def _five(table: Any, at: int) -> Any:
    splines = (item(table, at), item(table, at + INPUTS), item(table, at + 2 * INPUTS), item(table, at + 3 * INPUTS))
    return splines, item(table, at + 4 * INPUTS)


@njit(cache=True, nogil=True)
def _forward_rows(x: Any, sigmoid: Any, weight: Any, y: Any, grid: Any, begin: int, end: int, width: int) -> None:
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
                        entry, start = row * FIELDS * INPUTS + lane, (panel * inputs + left + lane) * basis
                        first = start + index(table, entry + FIRST * INPUTS)
                        splines, silu = _five(table, entry + VALUES * INPUTS)
                        result = result + silu * load(weight, (start + basis - 1) * width, width)
                        for j in range(4):
                            result = result + splines[j] * load(weight, (first + j) * width, width)
                    store(y, target, result)


@njit(cache=True, nogil=True)
def _backward_rows(x: Any, sigmoid: Any, weight: Any, grads: Any, grid: Any, begin: int, end: int, width: int) -> None:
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
                        entry, source = row * FIELDS * INPUTS + lane, ((top + row) * panels + panel) * width
                        first = (start + index(table, entry + FIRST * INPUTS)) * width
                        splines, silu = _five(table, entry + VALUES * INPUTS)
                        slopes, silu_slope = _five(table, entry + SLOPES * INPUTS)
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
def _kernels(width: int) -> tuple[Any, Any]:
    """The two passes for one panel width, each with its rows split into parts for the threads."""

    @njit(cache=True, nogil=True, parallel=True)
    def forward(x: Any, sigmoid: Any, weight: Any, y: Any, cuts: Any, scale: float, shift: float) -> None:
        grid = weight.shape[2] - 1, scale, shift
        if len(cuts) == 2:  # the thread pool is not entered, as it cannot be in a forked worker
            return _forward_rows(x, sigmoid, weight, y, grid, cuts[0], cuts[1], width)
        for part in prange(len(cuts) - 1):
            _forward_rows(x, sigmoid, weight, y, grid, cuts[part], cuts[part + 1], width)

    @njit(cache=True, nogil=True, parallel=True)
    def backward(
        x: Any, sigmoid: Any, weight: Any, grad_y: Any, grad_x: Any, sums: Any, cuts: Any, scale: float, shift: float
    ) -> None:
        grid = weight.shape[2] - 1, scale, shift
        if len(cuts) == 2:
            return _backward_rows(x, sigmoid, weight, (grad_y, grad_x, sums[0]), grid, cuts[0], cuts[1], width)
        for part in prange(len(cuts) - 1):
            _backward_rows(x, sigmoid, weight, (grad_y, grad_x, sums[part]), grid, cuts[part], cuts[part + 1], width)

    return forward, backward


@cache
def _start_threads() -> None:
    threads = torch.get_num_threads()
    numba.get_num_threads()  # starts Numba's pool, which resets the OpenMP thread count that torch shares
    torch.set_num_threads(threads)


def _cuts(rows: int) -> np.ndarray:
    """Where each thread's rows begin and end."""
    _start_threads()
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    parts = max(1, min(threads, rows // ROWS))
    return np.arange(parts + 1) * rows // parts


def _padded(tensor: Tensor, multiple: int) -> Tensor:
    missing = -tensor.shape[-1] % multiple
    return (torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor).detach()


def _operands(x: Tensor, weight: Tensor) -> tuple[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The panel width; and `x`, its sigmoid and the weight in panels, padded to whole vectors."""
    width = next((width for width in (16, 32) if weight.shape[2] <= width), 64)
    panels = _padded(weight, width).unflatten(2, (-1, width)).permute(2, 0, 1, 3).contiguous()
    x = _padded(x, INPUTS)
    return width, (x.numpy(), x.sigmoid().numpy(), panels.numpy())


def forward(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    width, operands = _operands(x, weight)
    y = x.new_empty(len(x), len(operands[2]) * width)
    _kernels(width)[0](*operands, y.numpy(), _cuts(len(x)), grid.scale, grid.shift)
    return y[:, : weight.shape[2]].contiguous()


def backward(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    width, operands = _operands(x, weight)
    cuts = _cuts(len(x))
    grad_x, sums = torch.empty_like(x), x.new_empty(len(cuts) - 1, *operands[2].shape)
    grads = _padded(grad, width).numpy(), grad_x.numpy(), sums.numpy()
    _kernels(width)[1](*operands, *grads, cuts, grid.scale, grid.shift)
    return grad_x, sums.sum(0).permute(1, 2, 0, 3).flatten(2)[:, :, : weight.shape[2]]
