"""Cubic splines in float32 on a CPU: one layer by the kernels in `tiles`."""

import torch
from torch import Tensor

from gns_kan.nn.kernels.operands import Inputs, Layer
from gns_kan.nn.kernels.tiles.stack import Stack
from gns_kan.nn.spline import Grid


def _stack(weight: Tensor, grid: Grid) -> Stack:
    by_output = weight.permute(2, 0, 1)
    base = by_output[:, :, -1].contiguous()
    splines = by_output[:, :, :-1].contiguous()
    return Stack([Layer("silu", base, None, splines, torch.ones_like(base), grid.scale, grid.shift)], None)


def forward(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    y = x.new_empty(len(x), weight.shape[2])
    _stack(weight, grid).forward(Inputs(x), y)
    return y


def backward(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    stack = _stack(weight, grid)
    grads = stack.backward(Inputs(x), None, grad)
    layer = stack.layers[0].empty_like()
    stack.unpack(grads.packed, [layer])
    assert grads.x is not None and layer.splines is not None
    return grads.x, torch.cat([layer.splines, layer.weight[:, :, None]], dim=2).permute(1, 2, 0)
