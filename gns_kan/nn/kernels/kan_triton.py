"""Cubic splines on a GPU, in Triton. The basis is built in registers and goes straight to the tensor cores."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gns_kan.nn.spline import Grid


class Tiling(NamedTuple):
    """The most rows, inputs and outputs that a program takes at a time, and its warps."""

    rows: int
    inputs: int
    outputs: int
    warps: int
    programs: int = 1
    """A sum is split into parts until there are about so many. An H100 has 132 multiprocessors."""


FORWARD = Tiling(64, 32, 128, 4, 264)
INPUT_GRADIENT = Tiling(64, 32, 128, 4)
WEIGHT_GRADIENT = Tiling(32, 64, 128, 4, 264)

# Triton reads annotations: `tl.constexpr` marks a compile-time value, and `tl.tensor` a run-time one.


@triton.jit
def _spline(u: tl.tensor) -> tl.tensor:
    outer = tl.maximum(2.0 - tl.abs(u), 0.0)
    inner = tl.maximum(1.0 - tl.abs(u), 0.0)
    return outer * outer * outer * (1.0 / 6) - inner * inner * inner * (4.0 / 6)


@triton.jit
def _slope(u: tl.tensor) -> tl.tensor:
    outer = tl.maximum(2.0 - tl.abs(u), 0.0)
    inner = tl.maximum(1.0 - tl.abs(u), 0.0)
    slope = 2.0 * inner * inner - 0.5 * outer * outer
    return tl.where(u < 0, -slope, slope)


@triton.jit
def _tile(pointer: tl.tensor, i: tl.tensor, j: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Rows `i` and columns `j` of a contiguous matrix, with zeros beyond it."""
    return tl.load(pointer + i[:, None] * width + j[None, :], (i[:, None] < height) & (j[None, :] < width), 0.0)


@triton.jit(do_not_specialize=["rows", "share"])
def forward_kernel(
    x: tl.tensor, weight: tl.tensor, sums: tl.tensor, share: tl.tensor,
    rows: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, scale: tl.tensor, shift: tl.tensor,
    SPLINES: tl.constexpr, PRECISION: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of the output, summed over `share` tiles of inputs.

    Here the weight is [basis, outputs, inputs], as tensor cores want the summed axis last.
    """
    r = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    o = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    part = tl.program_id(2)
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    # One loop with one product. With two products feeding `total` in turn, Triton 3.6 gave wrong results on an H100.
    for turn in range(share * (SPLINES + 1)):
        j = turn % (SPLINES + 1)
        i = (part * share + turn // (SPLINES + 1)) * INPUTS + tl.arange(0, INPUTS)
        value = _tile(x, r, i, rows, inputs)
        w = _tile(weight + j * outputs * inputs, o, i, outputs, inputs)
        if j == SPLINES:  # noqa: SIM108 (Triton would compute both sides of an expression)
            basis = value * tl.sigmoid(value)
        else:
            basis = _spline(value * scale + (shift - j))
        total = tl.dot(basis.to(w.dtype), tl.trans(w), total, input_precision=PRECISION)
    at = (part * rows + r[:, None]) * outputs + o[None, :]
    tl.store(sums + at, total, (r[:, None] < rows) & (o[None, :] < outputs))


@triton.jit(do_not_specialize=["rows"])
def input_gradient_kernel(
    x: tl.tensor, weight: tl.tensor, grad_y: tl.tensor, grad_x: tl.tensor,
    rows: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, scale: tl.tensor, shift: tl.tensor,
    SPLINES: tl.constexpr, PRECISION: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of `grad_x`."""
    r = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    i = tl.program_id(1) * INPUTS + tl.arange(0, INPUTS)
    value = _tile(x, r, i, rows, inputs)
    u = value * scale + shift
    total = tl.zeros((ROWS, INPUTS), tl.float32)
    for left in range(0, outputs, OUTPUTS):
        o = left + tl.arange(0, OUTPUTS)
        grad = _tile(grad_y, r, o, rows, outputs).to(weight.dtype.element_ty)
        for j in range(SPLINES):
            w = _tile(weight, i * (SPLINES + 1) + j, o, inputs * (SPLINES + 1), outputs)
            total += tl.dot(grad, tl.trans(w), input_precision=PRECISION) * (_slope(u - j) * scale)
        w = _tile(weight, i * (SPLINES + 1) + SPLINES, o, inputs * (SPLINES + 1), outputs)
        gate = tl.sigmoid(value)
        total += tl.dot(grad, tl.trans(w), input_precision=PRECISION) * (gate + gate * value * (1 - gate))
    tl.store(grad_x + r[:, None] * inputs + i[None, :], total, (r[:, None] < rows) & (i[None, :] < inputs))


@triton.jit(do_not_specialize=["rows", "share"])
def weight_gradient_kernel(
    x: tl.tensor, weight: tl.tensor, grad_y: tl.tensor, sums: tl.tensor, share: tl.tensor,
    rows: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, scale: tl.tensor, shift: tl.tensor,
    SPLINES: tl.constexpr, PRECISION: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of one basis function's gradient, summed over `share` rows. Of `weight`, only the dtype is used."""
    j = tl.program_id(0) % (SPLINES + 1)
    i = tl.program_id(0) // (SPLINES + 1) * INPUTS + tl.arange(0, INPUTS)
    o = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    part = tl.program_id(2).to(tl.int64)
    total = tl.zeros((INPUTS, OUTPUTS), tl.float32)
    for silu in tl.static_range(2):  # two copies of the loop, so that neither has a branch inside
        if (j == SPLINES) == (silu == 1):
            for top in range(0, share, ROWS):
                r = part * share + top + tl.arange(0, ROWS)
                value = tl.trans(_tile(x, r, i, rows, inputs))
                grad = _tile(grad_y, r, o, rows, outputs).to(weight.dtype.element_ty)
                basis = value * tl.sigmoid(value) if silu == 1 else _spline(value * scale + (shift - j))
                total = tl.dot(basis.to(grad.dtype), grad, total, input_precision=PRECISION)
    at = ((part * inputs + i[:, None]) * (SPLINES + 1) + j) * outputs + o[None, :]
    tl.store(sums + at, total, (i[:, None] < inputs) & (o[None, :] < outputs))


def _tile_for(tiling: Tiling, weight: Tensor) -> tuple[int, int, int]:
    inputs, _, outputs = (max(16, triton.next_power_of_2(size)) for size in weight.shape)
    return tiling.rows, min(inputs, tiling.inputs), min(outputs, tiling.outputs)


def _arguments(x: Tensor, weight: Tensor, grid: Grid) -> tuple[Any, ...]:
    # Without TF32, three TF32 products together keep the digits of float32.
    may_round = torch.backends.cuda.matmul.fp32_precision == "tf32"
    precision = "tf32" if may_round or weight.dtype != torch.float32 else "tf32x3"
    return *x.shape, weight.shape[2], grid.scale, grid.shift, grid.size + 3, precision


def forward(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    rows, inputs = x.shape
    outputs = weight.shape[2]
    tile = _tile_for(FORWARD, weight)
    tiles = triton.cdiv(rows, tile[0]), triton.cdiv(outputs, tile[2])
    parts = max(1, FORWARD.programs // (tiles[0] * tiles[1]))
    share = triton.cdiv(inputs, parts * tile[1])
    sums = x.new_empty(triton.cdiv(inputs, share * tile[1]), rows, outputs)
    arguments = x, weight.permute(1, 2, 0).contiguous(), sums, share, *_arguments(x, weight, grid)
    with torch.cuda.device_of(x):
        forward_kernel[(*tiles, len(sums))](*arguments, *tile, num_warps=FORWARD.warps)
    return sums.sum(0) if len(sums) > 1 else sums.squeeze_(0)


def backward(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    weight = weight.contiguous()
    with torch.cuda.device_of(x):
        return _input_gradient(x, weight, grad, grid), _weight_gradient(x, weight, grad, grid)


def _input_gradient(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> Tensor:
    rows, inputs = x.shape
    tile = _tile_for(INPUT_GRADIENT, weight)
    tiles = triton.cdiv(rows, tile[0]), triton.cdiv(inputs, tile[1])
    grad_x = torch.empty_like(x)
    arguments = x, weight, grad, grad_x, *_arguments(x, weight, grid)
    input_gradient_kernel[tiles](*arguments, *tile, num_warps=INPUT_GRADIENT.warps)
    return grad_x


def _weight_gradient(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> Tensor:
    inputs, functions, outputs = weight.shape
    tile = _tile_for(WEIGHT_GRADIENT, weight)
    tiles = functions * triton.cdiv(inputs, tile[1]), triton.cdiv(outputs, tile[2])
    parts = max(1, WEIGHT_GRADIENT.programs // (tiles[0] * tiles[1]))
    share = triton.cdiv(len(x), parts * tile[0]) * tile[0]
    sums = x.new_empty(triton.cdiv(len(x), share), *weight.shape)
    arguments = x, weight, grad, sums, share, *_arguments(x, weight, grid)
    weight_gradient_kernel[(*tiles, len(sums))](*arguments, *tile, num_warps=WEIGHT_GRADIENT.warps)
    return sums.sum(0)
