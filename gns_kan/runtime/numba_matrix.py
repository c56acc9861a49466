"""Matrices in memory that someone else owns, and their product."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_features

from gns_kan.runtime.numba_compiling import part_of_kernel
from gns_kan.runtime.simd import item, load, prefetch, shifted, store

LANES = 16
"""Rows are computed in vectors of this many columns."""
HAS_AVX512 = get_host_cpu_features().get("avx512f", False)


class Matrix(NamedTuple):
    data: Any
    """A pointer to float32."""
    stride: int
    """From one row to the next. With 0, all rows are the same."""


STREAMS = 4
"""Of memory that products fetch for later, so that the wait for it overlaps their arithmetic."""


@part_of_kernel
def _fetch_ahead(ahead: Any, multiplications: int) -> None:
    if ahead is None:
        return
    for stream in range(STREAMS):
        address = item(ahead, 2 * stream)
        end = address + (multiplications * item(ahead, 2 * stream + 1) >> 16)
        store(ahead, 2 * stream, end)
        while address < end:
            prefetch(address)
            address += 64


def _panel_product(width: int) -> Any:
    """`product` for as many panels of `width` columns as fit from `left` on. It returns where they end."""

    @part_of_kernel
    def panels(
        c: Matrix,
        start: Matrix,
        a: Matrix,
        step: int,
        b: Matrix,
        rows: int,
        depth: int,
        left: int,
        columns: int,
        ahead: Any,
    ) -> int:
        while left + width <= columns:
            for row0 in range(0, rows, 6):  # the sums of six rows fill the registers
                row1 = min(row0 + 1, rows - 1)  # past the end, the last row is computed again
                row2 = min(row0 + 2, rows - 1)
                row3 = min(row0 + 3, rows - 1)
                row4 = min(row0 + 4, rows - 1)
                row5 = min(row0 + 5, rows - 1)
                sum0 = load(start.data, row0 * start.stride + left, width)
                sum1 = load(start.data, row1 * start.stride + left, width)
                sum2 = load(start.data, row2 * start.stride + left, width)
                sum3 = load(start.data, row3 * start.stride + left, width)
                sum4 = load(start.data, row4 * start.stride + left, width)
                sum5 = load(start.data, row5 * start.stride + left, width)
                _fetch_ahead(ahead, 6 * width * depth)
                for k in range(depth):
                    factor = load(b.data, k * b.stride + left, width)
                    column = shifted(a.data, k * step)
                    sum0 = sum0 + item(column, row0 * a.stride) * factor
                    sum1 = sum1 + item(column, row1 * a.stride) * factor
                    sum2 = sum2 + item(column, row2 * a.stride) * factor
                    sum3 = sum3 + item(column, row3 * a.stride) * factor
                    sum4 = sum4 + item(column, row4 * a.stride) * factor
                    sum5 = sum5 + item(column, row5 * a.stride) * factor
                store(c.data, row0 * c.stride + left, sum0)
                store(c.data, row1 * c.stride + left, sum1)
                store(c.data, row2 * c.stride + left, sum2)
                store(c.data, row3 * c.stride + left, sum3)
                store(c.data, row4 * c.stride + left, sum4)
                store(c.data, row5 * c.stride + left, sum5)
            left += width
        return left

    return panels


_panels_of_64 = _panel_product(64)
_panels_of_32 = _panel_product(32)
_panels_of_16 = _panel_product(16)


@part_of_kernel
def product(
    c: Matrix, start: Matrix, a: Matrix, transposed: bool, b: Matrix, rows: int, depth: int, columns: int, ahead: Any
) -> None:
    """`c = start + a @ b`, where `a` is [rows, depth] and `b` is [depth, columns]. `start` may be `c`.

    If `transposed`, `a` is stored as [depth, rows]. `columns` is a multiple of `LANES`.
    `ahead` is None, or points to two int64 for each of the `STREAMS`: an address, and how many bytes to fetch from
    there on for each 2 ** 16 multiplications.
    """
    step = a.stride if transposed else 1
    a = Matrix(a.data, 1 if transposed else a.stride)
    left = np.int64(0)  # for a bare 0, Numba would compile the panels a second time
    if HAS_AVX512:
        left = _panels_of_64(c, start, a, step, b, rows, depth, left, columns, ahead)
        left = _panels_of_32(c, start, a, step, b, rows, depth, left, columns, ahead)
    _panels_of_16(c, start, a, step, b, rows, depth, left, columns, ahead)
