"""The definition of a KAN layer's basis: uniform B-splines in closed form, then SiLU.

With `u` the distance from a spline's centre in intervals, the B-spline of order k is
`sum over m of (-1)^m C(k + 1, m) relu((k + 1)/2 - m - |u|)^k / k!`.
For cubics that is `(relu(2 - |u|)^3 - 4 relu(1 - |u|)^3) / 6`.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Grid(NamedTuple):
    """`size + order` B-splines. Spline j is centred where `x * scale + shift` equals j."""

    size: int
    order: int
    scale: float
    shift: float


def uniform_grid(size: int, order: int, lower: float, upper: float) -> Grid:
    """`size` intervals on [lower, upper], with knots extended by `order` on each side."""
    scale = size / (upper - lower)
    return Grid(size, order, scale, (order - 1) / 2 - lower * scale)


def _from_centres(x: Tensor, count: int, scale: float, shift: float) -> Tensor:
    return (x * scale + shift)[:, None, :] - torch.arange(count, dtype=x.dtype, device=x.device)[:, None]


def _truncated_powers(distance: Tensor, order: int, power: int) -> Tensor:
    """The sum in this module's docstring, with `power` for the exponent and the factorial."""
    weight = 1.0
    for factor in range(2, power + 1):
        weight /= factor
    total = torch.zeros([], dtype=distance.dtype, device=distance.device)
    for m in range(order // 2 + 1):
        inside = torch.relu((order + 1) / 2 - m - distance)
        total = total + weight * inside**power
        weight *= (m - order - 1) / (m + 1)
    return total


def basis(x: Tensor, size: int, order: int, scale: float, shift: float) -> Tensor:
    """[rows, inputs] -> [rows, size + order + 1, inputs]: the splines, and SiLU last."""
    u = _from_centres(x, size + order, scale, shift)
    splines = _truncated_powers(u.abs(), order, order) if order > 0 else (u + 0.5).floor().eq(0).to(x.dtype)
    return torch.cat([splines, torch.nn.functional.silu(x)[:, None, :]], dim=1)


def basis_backward(x: Tensor, grad: Tensor, size: int, order: int, scale: float, shift: float) -> Tensor:
    """The gradient for `x` [rows, inputs], given the one for `basis(x)`."""
    sigmoid = torch.sigmoid(x)
    grad_x = grad[:, -1] * sigmoid * (1 + x * (1 - sigmoid))
    if order == 0:
        return grad_x
    u = _from_centres(x, size + order, scale, shift)
    if order == 1:  # the slope jumps at the knots, where it is taken from the right
        interval = u.floor()
        slope = interval.eq(-1).to(x.dtype) - interval.eq(0).to(x.dtype)
    else:
        slope = -u.sign() * _truncated_powers(u.abs(), order, order - 1)
    return grad_x + scale * (slope * grad[:, :-1]).sum(1)
