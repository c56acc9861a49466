"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of the gradient's covariance along each axis.

A simulator has many small parameters of few shapes. Those of one shape are stacked and stepped together, so a
step takes a few dozen operator calls where one parameter at a time takes thousands.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

LARGEST_AXIS = 1024
"""Longer axes, and vectors, are not rotated."""


class SOAP(torch.optim.Optimizer):
    """The eigenbases are brought up to date every `refresh` steps. Every parameter must have a gradient."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float] = (0.95, 0.95),
        eps: float = 1e-8,
        refresh: int = 10,
    ) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        groups = [{"params": same} for same in by_shape.values()]
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps, "refresh": refresh, "steps": 0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            grad = torch.stack([parameter.grad for parameter in group["params"]])
            state = self.state[group["params"][0]]  # holds the state of the whole stack
            if state:
                group["steps"] += 1
                self._update(group, state, grad)
            _track_covariance(state, grad, group["betas"][1])
            if group["steps"] % group["refresh"] == 0:
                _refresh_bases(state, grad)

    def _update(self, group: dict[str, Any], state: dict[str, Any], grad: Tensor) -> None:
        (first, second), steps = group["betas"], group["steps"]
        rotated = _rotate(grad, state)
        state["mean"].lerp_(rotated, 1 - first)
        state["square"].lerp_(rotated.square(), 1 - second)
        update = _rotate(state["mean"] / state["square"].sqrt().add_(group["eps"]), state, back=True)
        size = group["lr"] * (1 - second**steps) ** 0.5 / (1 - first**steps)
        torch._foreach_add_(group["params"], update.unbind(), alpha=-size)


def _rotated_axes(stack: Tensor) -> list[int]:
    return [axis for axis in range(1, stack.dim()) if stack.dim() > 2 and stack.shape[axis] <= LARGEST_AXIS]


def _rotate(stack: Tensor, state: dict[str, Any], back: bool = False) -> Tensor:
    """Into the eigenbasis of each axis, or back. Each product moves its axis to the end, so all come round."""
    for axis in range(1, stack.dim()):
        basis, rest = state.get(f"basis{axis}"), stack.shape[2:]
        moved = stack.reshape(len(stack), stack.shape[1], -1).mT
        if basis is not None:
            moved = moved @ (basis.mT if back else basis)
        stack = moved.reshape(len(stack), *rest, -1)
    return stack


def _track_covariance(state: dict[str, Any], grad: Tensor, decay: float) -> None:
    for axis in _rotated_axes(grad):
        rows = grad.movedim(axis, 1).flatten(2)
        if f"covariance{axis}" not in state:
            state[f"covariance{axis}"] = rows.new_zeros(len(rows), rows.shape[1], rows.shape[1])
        state[f"covariance{axis}"].baddbmm_(rows, rows.mT, beta=decay, alpha=1 - decay)


def _refresh_bases(state: dict[str, Any], grad: Tensor) -> None:
    """Eigenvectors at first; after that one step of power iteration, with the moments carried over."""
    if "mean" not in state:
        state["mean"], state["square"] = torch.zeros_like(grad), torch.zeros_like(grad)
        for axis in _rotated_axes(grad):
            covariance = state[f"covariance{axis}"].double().nan_to_num(0, 0, 0)
            state[f"basis{axis}"] = torch.linalg.eigh(covariance).eigenvectors.flip(2).to(grad)
        return
    mean = _rotate(state["mean"], state, back=True)
    for axis in _rotated_axes(grad):
        basis = state[f"basis{axis}"]
        iterate = state[f"covariance{axis}"] @ basis
        order = (basis * iterate).sum(1).argsort(descending=True, stable=True)
        shape = [len(grad)] + [-1 if other == axis else 1 for other in range(1, grad.dim())]
        state["square"] = state["square"].take_along_dim(order.view(shape), axis)
        state[f"basis{axis}"] = torch.linalg.qr(iterate.take_along_dim(order[:, None], 2)).Q
    state["mean"] = _rotate(mean, state)
