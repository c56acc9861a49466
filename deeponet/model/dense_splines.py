"""The spline part of a cubic KAN layer as dense matrix products, in float32 on a CPU.

`gns_kan.nn` rearranges a layer's weights on every call, which a simulator's many thousands of rows repay. A DeepONet
step has tens to hundreds, and would spend most of its time on that. Here the weights are used as they are stored.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor
from torch.nn import functional

from gns_kan.nn import KANLinear


@cache
def _kernels(count: int) -> tuple[Any, Any, Any, Any]:
    """For `count` splines, as a constant. Spline j is centred where `u` is j. Arrays are flat."""
    from numba import njit

    @njit(cache=True, fastmath={"contract"})
    def expand(u: Any, splines: Any) -> None:
        for item in range(len(u)):
            at = u[item]
            for j in range(count):
                distance = abs(at - f32(j))
                outer, inner = max(f32(2) - distance, f32(0)), max(f32(1) - distance, f32(0))
                splines[item * count + j] = outer * outer * outer * f32(1 / 6) - inner * inner * inner * f32(4 / 6)

    @njit(cache=True, fastmath={"contract", "reassoc"})
    def expand_backward(u: Any, grad_splines: Any, grad_u: Any) -> None:
        for item in range(len(u)):
            at, total = u[item], f32(0)
            for j in range(count):
                offset = at - f32(j)
                outer, inner = max(f32(2) - abs(offset), f32(0)), max(f32(1) - abs(offset), f32(0))
                slope = inner * inner * f32(2) - outer * outer * f32(0.5)
                total += (slope if offset > 0 else -slope) * grad_splines[item * count + j]
            grad_u[item] = total

    @njit(cache=True)
    def rescale(weight: Any, scaler: Any, scaled: Any) -> None:
        for item in range(len(scaler)):
            factor = scaler[item]
            for j in range(count):
                scaled[item * count + j] = weight[item * count + j] * factor

    @njit(cache=True, fastmath={"reassoc"})
    def rescale_backward(weight: Any, scaler: Any, grad: Any, grad_scaler: Any) -> None:
        """`grad` comes as that of the scaled weight, and leaves as that of the weight."""
        for item in range(len(scaler)):
            total, factor = f32(0), scaler[item]
            for j in range(count):
                total += grad[item * count + j] * weight[item * count + j]
            for j in range(count):
                grad[item * count + j] *= factor
            grad_scaler[item] = total

    return expand, expand_backward, rescale, rescale_backward


def _flat(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy().reshape(-1)


class SplineProduct(torch.autograd.Function):
    """`u` [rows, inputs] in intervals of the grid, `spline_weight` and `spline_scaler` -> [rows, outputs]."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, weight: Tensor, scaler: Tensor) -> Tensor:
        outputs, inputs, count = weight.shape
        expand, _, rescale, _ = _kernels(count)
        splines, scaled = u.new_empty(len(u), inputs * count), u.new_empty(outputs, inputs * count)
        expand(_flat(u), _flat(splines))
        rescale(_flat(weight), _flat(scaler), _flat(scaled))
        ctx.save_for_backward(u, weight, scaler, splines, scaled)
        return splines @ scaled.T

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        u, weight, scaler, splines, scaled = ctx.saved_tensors
        count, grad_u = weight.shape[2], None
        _, expand_backward, _, rescale_backward = _kernels(count)
        if ctx.needs_input_grad[0]:
            grad_u = u.new_empty(u.shape)
            expand_backward(_flat(u), _flat(grad @ scaled), _flat(grad_u))
        grad_weight, grad_scaler = (grad.T @ splines).view(weight.shape), u.new_empty(scaler.shape)
        rescale_backward(_flat(weight), _flat(scaler), _flat(grad_weight), _flat(grad_scaler))
        return grad_u, grad_weight, grad_scaler


class DenseKANLinear(KANLinear):
    """The same function and state dict, for [rows, inputs]. Only training on a CPU takes the dense products."""

    def forward(self, x: Tensor) -> Tensor:
        trains = torch.is_grad_enabled() and self.spline_weight.requires_grad
        if not torch.jit.is_scripting() and trains and x.is_cpu:
            return self._dense_forward(x)
        return self.product(x, self.weight())

    @torch.jit.unused
    def _dense_forward(self, x: Tensor) -> Tensor:
        splines = SplineProduct.apply(x * self.scale + self.shift, self.spline_weight, self.spline_scaler)
        return torch.addmm(splines, functional.silu(x), self.base_weight.T)
