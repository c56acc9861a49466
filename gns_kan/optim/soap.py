"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of the gradient's covariance along each axis.

Two things differ from the published code. Parameters of one shape are stacked and stepped together, since a
simulator has many small ones. And the bases start as the identity and follow by damped power iteration:
the eigenvectors of a young or singular covariance are decided by rounding, so runs would part at the first step.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

LARGEST_AXIS = 1024
"""Longer axes, and vectors, are not rotated."""
DAMPING = 1e-5
"""Directions with less than this share of a covariance's trace are left as they lie."""


class SOAP(torch.optim.Optimizer):
    """The eigenbases are brought up to date every `refresh` steps. Every parameter must have a gradient.

    A step changes neither weights nor averages while `found_inf` holds 1, and needs no look at it from the CPU.
    """

    found_inf: Tensor | None = None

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
            group["steps"] += 1
            first, second = group["betas"]
            steps = group["steps"]
            grad = torch.stack([parameter.grad for parameter in group["params"]])
            state = self.state[group["params"][0]]  # holds the state of the whole stack
            if not state:
                state.update(_initial_state(grad))
            taken = grad.new_ones(()) if self.found_inf is None else 1 - self.found_inf.to(grad)
            grad = torch.where(taken > 0, grad, 0)

            rotated = _rotate(grad, state)
            state["mean"].lerp_(rotated, taken * (1 - first))
            state["square"].lerp_(rotated.square(), taken * (1 - second))
            update = _rotate(state["mean"] / state["square"].sqrt().add_(group["eps"]), state, back=True)
            size = group["lr"] * (1 - second**steps) ** 0.5 / (1 - first**steps)
            torch._foreach_add_(group["params"], update.mul_(taken).unbind(), alpha=-size)

            for axis in _rotated_axes(grad):
                rows = grad.movedim(axis, 1).flatten(2)
                state[f"covariance{axis}"].lerp_(rows @ rows.mT, taken * (1 - second))
            if steps % group["refresh"] == 0:
                _refresh_bases(state)


def _rotated_axes(stack: Tensor) -> list[int]:
    return [axis for axis in range(1, stack.dim()) if stack.dim() > 2 and stack.shape[axis] <= LARGEST_AXIS]


def _initial_state(grad: Tensor) -> dict[str, Tensor]:
    state = {"mean": torch.zeros_like(grad), "square": torch.zeros_like(grad)}
    for axis in _rotated_axes(grad):
        state[f"basis{axis}"] = torch.eye(grad.shape[axis]).to(grad).repeat(len(grad), 1, 1)
        state[f"covariance{axis}"] = torch.zeros_like(state[f"basis{axis}"])
    return state


def _rotate(stack: Tensor, state: dict[str, Any], back: bool = False) -> Tensor:
    return _transform(
        stack, {axis: state[f"basis{axis}"].mT if back else state[f"basis{axis}"] for axis in _rotated_axes(stack)}
    )


def _transform(stack: Tensor, matrices: dict[int, Tensor]) -> Tensor:
    """Multiply along each axis that has a matrix. Each product moves its axis to the end, so all come round."""
    for axis in range(1, stack.dim() if matrices else 0):
        moved = stack.reshape(len(stack), stack.shape[1], -1).mT
        stack = (moved @ matrices[axis] if axis in matrices else moved).reshape(len(stack), *stack.shape[2:], -1)
    return stack


def _refresh_bases(state: dict[str, Any]) -> None:
    """One step of power iteration. The moments turn with the bases, the second as that of independent parts."""
    turns = {}
    for axis in _rotated_axes(state["mean"]):
        basis = state[f"basis{axis}"].double()
        covariance = state[f"covariance{axis}"].double()
        trace = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        iterate = covariance @ basis / trace.clamp(min=1e-30) + DAMPING * basis
        # QR by Cholesky, which a GPU does for the whole stack at once. The damping bounds the condition number.
        triangle = torch.linalg.cholesky_ex(iterate.mT @ iterate, upper=True).L
        turned = torch.linalg.solve_triangular(triangle, iterate, upper=True, left=False)
        turns[axis] = (basis.mT @ turned).to(state["mean"])
        state[f"basis{axis}"] = turned.to(state["mean"])
    state["mean"] = _transform(state["mean"], turns)
    state["square"] = _transform(state["square"], {axis: turn.square() for axis, turn in turns.items()})
