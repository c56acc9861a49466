"""The spline part of a cubic KAN layer as dense matrix products, in float32 on a CPU, for calls with few rows.

The other kernels need a layer's weights rearranged on every call, which a simulator's many thousands of rows repay.
A DeepONet step has tens to hundreds, and would spend most of its time on that. Here the weights are used as they are
stored: Numba evaluates the splines, and torch multiplies.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor


class _Kernels(NamedTuple):
    """Each takes flat arrays, and writes its result into the last of them."""

    evaluate: Callable[..., None]
    evaluate_backward: Callable[..., None]
    rescale: Callable[..., None]
    rescale_backward: Callable[..., None]


@cache
def _kernels(count: int) -> _Kernels:
    """The kernels for `count` splines. It is a constant in them, so that the inner loops are unrolled."""
    from numba import njit

    @njit(cache=True, fastmath={"contract"})
    def evaluate(u: np.ndarray, splines: np.ndarray) -> None:
        for item in range(len(u)):
            position = u[item]
            for j in range(count):
                distance = abs(position - f32(j))
                outer = max(f32(2) - distance, f32(0))
                inner = max(f32(1) - distance, f32(0))
                splines[item * count + j] = outer * outer * outer * f32(1 / 6) - inner * inner * inner * f32(4 / 6)

    @njit(cache=True, fastmath={"contract", "reassoc"})
    def evaluate_backward(u: np.ndarray, grad_splines: np.ndarray, grad_u: np.ndarray) -> None:
        for item in range(len(u)):
            position = u[item]
            total = f32(0)
            for j in range(count):
                offset = position - f32(j)
                outer = max(f32(2) - abs(offset), f32(0))
                inner = max(f32(1) - abs(offset), f32(0))
                slope = inner * inner * f32(2) - outer * outer * f32(0.5)
                total += (slope if offset > 0 else -slope) * grad_splines[item * count + j]
            grad_u[item] = total

    @njit(cache=True)
    def rescale(weight: np.ndarray, scaler: np.ndarray, scaled: np.ndarray) -> None:
        for item in range(len(scaler)):
            factor = scaler[item]
            for j in range(count):
                scaled[item * count + j] = weight[item * count + j] * factor

    @njit(cache=True, fastmath={"reassoc"})
    def rescale_backward(weight: np.ndarray, scaler: np.ndarray, grad: np.ndarray, grad_scaler: np.ndarray) -> None:
        """`grad` is the gradient of the scaled weight, and is overwritten with that of the weight."""
        for item in range(len(scaler)):
            factor = scaler[item]
            total = f32(0)
            for j in range(count):
                total += grad[item * count + j] * weight[item * count + j]
            for j in range(count):
                grad[item * count + j] *= factor
            grad_scaler[item] = total

    return _Kernels(evaluate, evaluate_backward, rescale, rescale_backward)


def _flat(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy().reshape(-1)


class _SplineProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, weight: Tensor, scaler: Tensor) -> Tensor:
        outputs, inputs, count = weight.shape
        kernels = _kernels(count)
        splines = u.new_empty(len(u), inputs * count)
        kernels.evaluate(_flat(u), _flat(splines))
        scaled = u.new_empty(outputs, inputs * count)
        kernels.rescale(_flat(weight), _flat(scaler), _flat(scaled))
        ctx.save_for_backward(u, weight, scaler, splines, scaled)
        return splines @ scaled.T

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        u, weight, scaler, splines, scaled = ctx.saved_tensors
        kernels = _kernels(weight.shape[2])
        grad_u = None
        if ctx.needs_input_grad[0]:
            grad_u = u.new_empty(u.shape)
            kernels.evaluate_backward(_flat(u), _flat(grad @ scaled), _flat(grad_u))
        grad_weight = (grad.T @ splines).view(weight.shape)
        grad_scaler = u.new_empty(scaler.shape)
        kernels.rescale_backward(_flat(weight), _flat(scaler), _flat(grad_weight), _flat(grad_scaler))
        return grad_u, grad_weight, grad_scaler


def dense_spline_product(u: Tensor, weight: Tensor, scaler: Tensor) -> Tensor:
    """`sum over j of B(u - j) @ (weight[..., j] * scaler).T`, where B is the cubic B-spline that is centred on 0.

    `u` is [rows, inputs], in intervals of the grid. `weight` is [outputs, inputs, splines], `scaler` is
    [outputs, inputs], and the result is [rows, outputs]. It has first derivatives only.
    """
    return _SplineProduct.apply(u, weight, scaler)
