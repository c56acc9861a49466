"""Cubic splines on a GPU, in Triton. The basis is built in registers and goes straight to the tensor cores."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gns_kan.nn.spline import Grid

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


@triton.jit(do_not_specialize=["rows"])
def forward_kernel(
    x: tl.tensor, weight: tl.tensor, y: tl.tensor,
    rows: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, scale: tl.tensor, shift: tl.tensor,
    SPLINES: tl.constexpr, PRECISION: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of `y`. Here the weight is [basis, outputs, inputs], as tensor cores want the summed axis last."""
    r = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    o = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    # One loop with one product. With two products feeding `total` in turn, Triton 3.6 gave wrong results on an H100.
    for turn in range(tl.cdiv(inputs, INPUTS) * (SPLINES + 1)):
        j = turn % (SPLINES + 1)
        i = turn // (SPLINES + 1) * INPUTS + tl.arange(0, INPUTS)
        value = _tile(x, r, i, rows, inputs)
        w = _tile(weight + j * outputs * inputs, o, i, outputs, inputs)
        if j == SPLINES:  # noqa: SIM108 (Triton would compute both sides of an expression)
            basis = value * tl.sigmoid(value)
        else:
            basis = _spline(value * scale + (shift - j))
        total = tl.dot(basis.to(w.dtype), tl.trans(w), total, input_precision=PRECISION)
    tl.store(y + r[:, None] * outputs + o[None, :], total, (r[:, None] < rows) & (o[None, :] < outputs))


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


def _block(size: int, most: int) -> int:
    return max(16, min(most, triton.next_power_of_2(size)))


def _arguments(x: Tensor, weight: Tensor, grid: Grid) -> tuple[Any, ...]:
    # Without TF32, three TF32 products together keep the digits of float32.
    may_round = torch.backends.cuda.matmul.fp32_precision == "tf32"
    precision = "tf32" if may_round or weight.dtype != torch.float32 else "tf32x3"
    return *x.shape, weight.shape[2], grid.scale, grid.shift, grid.size + 3, precision


def forward(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    rows, inputs = x.shape
    outputs = weight.shape[2]
    y = x.new_empty(rows, outputs)
    tile = 64, _block(inputs, 32), _block(outputs, 128)
    programs = triton.cdiv(rows, tile[0]), triton.cdiv(outputs, tile[2])
    with torch.cuda.device_of(x):
        forward_kernel[programs](x, weight.permute(1, 2, 0).contiguous(), y, *_arguments(x, weight, grid), *tile)
    return y


def backward(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    rows, inputs = x.shape
    outputs = weight.shape[2]
    weight = weight.contiguous()
    arguments = _arguments(x, weight, grid)
    grad_x = torch.empty_like(x)
    with torch.cuda.device_of(x):
        tile = 64, _block(inputs, 32), _block(outputs, 128)
        programs = triton.cdiv(rows, tile[0]), triton.cdiv(inputs, tile[1])
        input_gradient_kernel[programs](x, weight, grad, grad_x, *arguments, *tile)

        tile = 32, _block(inputs, 64), _block(outputs, 128)
        tiles = weight.shape[1] * triton.cdiv(inputs, tile[1]), triton.cdiv(outputs, tile[2])
        parts = max(1, 264 // (tiles[0] * tiles[1]))  # of the rows, to give each multiprocessor two programs
        share = triton.cdiv(rows, parts * tile[0]) * tile[0]
        sums = x.new_empty(triton.cdiv(rows, share), *weight.shape)
        weight_gradient_kernel[(*tiles, len(sums))](x, weight, grad, sums, share, *arguments, *tile)
    return grad_x, sums.sum(0)
