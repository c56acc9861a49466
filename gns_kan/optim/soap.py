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

from gns_kan.runtime.cuda_graphs import CudaGraphRunner

LARGEST_AXIS = 1024
"""Longer axes, and vectors, are not rotated."""
DAMPING = 1e-5
"""Directions with less than this share of a covariance's trace are left as they lie."""


class SOAP(torch.optim.Optimizer):
    """The eigenbases are brought up to date every `refresh` steps. Every parameter must have a gradient.

    A step changes neither weights nor averages while `found_inf` holds 1, and needs no look at it from the CPU.
    With `cuda_graph`, a GPU replays the hundreds of small kernels of a step as one graph.
    """

    found_inf: Tensor | None = None

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float] = (0.95, 0.95),
        eps: float = 1e-8,
        refresh: int = 10,
        cuda_graph: bool = True,
    ) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        groups = [{"params": same} for same in by_shape.values()]
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps, "refresh": refresh, "steps": 0})
        self.cuda_graph = cuda_graph
        self._replay: CudaGraphRunner | None = None

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._replay = None  # its recording points to the tensors of the old state

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        like = self.param_groups[0]["params"][0]
        taken = like.new_ones(()) if self.found_inf is None else 1 - self.found_inf.to(like)
        for group in self.param_groups:
            group["steps"] += 1
        if like.is_cuda and self.cuda_graph:
            self._replay_updates(taken)
        else:
            remaining = self._step_by_kernel(taken) if like.is_cpu else self.param_groups
            for group in remaining:
                grad = torch.stack([parameter.grad for parameter in group["params"]])
                direction = _direction(grad, self._state_of(group), taken, group)
                torch._foreach_add_(group["params"], direction.unbind(), alpha=-_step_size(group))
        for group in self.param_groups:
            if group["steps"] % group["refresh"] == 0:
                _refresh_bases(self._state_of(group))

    def _state_of(self, group: dict[str, Any]) -> dict[str, Tensor]:
        """A group's first parameter holds the state of the whole stack."""
        state = self.state[group["params"][0]]
        if not state:
            state.update(_initial_state(torch.stack(group["params"])))
        return state

    def _step_by_kernel(self, taken: Tensor) -> list[dict[str, Any]]:
        """Step the groups that the CPU's kernel covers, and return the others."""
        from gns_kan.optim import soap_numba  # Numba takes long to import

        stacks = []
        others = []
        for group in self.param_groups:
            state = self._state_of(group)
            if not soap_numba.covers(group["params"]):
                others.append(group)
                continue
            for name, values in state.items():  # a loaded state may lie otherwise
                state[name] = values.contiguous()
            axes = _rotated_axes(state["mean"])
            bases = [state[f"basis{axis}"] for axis in axes]
            covariances = [state[f"covariance{axis}"] for axis in axes]
            first, second = group["betas"]
            rates = _step_size(group), 1 - first, 1 - second, group["eps"]
            stacks.append(soap_numba.Stack(group["params"], state["mean"], state["square"], bases, covariances, rates))
        if stacks and taken:
            soap_numba.step(stacks)
        return others

    def _replay_updates(self, taken: Tensor) -> None:
        grads = [parameter.grad for group in self.param_groups for parameter in group["params"]]
        inputs = {
            "grads": torch._utils._flatten_dense_tensors(grads),
            "sizes": torch.tensor([_step_size(group) for group in self.param_groups], pin_memory=taken.is_cuda),
            "taken": taken,
        }
        if self._replay is None:
            for group in self.param_groups:
                self._state_of(group)
            with torch.cuda.device_of(taken):
                self._replay = CudaGraphRunner(self._updates)
            self._replay(inputs | {"taken": torch.zeros_like(taken)})  # recording runs it, so it must change nothing
        self._replay(inputs)

    def _updates(self, inputs: dict[str, Tensor]) -> Tensor:
        """The part of a step that is recorded. It takes all that varies as tensors."""
        lengths = [len(group["params"]) * group["params"][0].numel() for group in self.param_groups]
        for group, flat, size in zip(self.param_groups, inputs["grads"].split(lengths), inputs["sizes"], strict=True):
            grad = flat.view(-1, *group["params"][0].shape)
            direction = _direction(grad, self._state_of(group), inputs["taken"], group)
            torch._foreach_sub_(group["params"], direction.mul_(size).unbind())
        return inputs["taken"]


def _step_size(group: dict[str, Any]) -> float:
    """The learning rate, with Adam's correction for averages that began at 0."""
    first, second = group["betas"]
    return group["lr"] * (1 - second ** group["steps"]) ** 0.5 / (1 - first ** group["steps"])


def _direction(grad: Tensor, state: dict[str, Tensor], taken: Tensor, group: dict[str, Any]) -> Tensor:
    """Add a stack of gradients to the averages, and return the direction to step against. It is 0 unless `taken`."""
    first, second = group["betas"]
    grad = torch.where(taken > 0, grad, 0)
    rotated = _rotate(grad, state)
    state["mean"].lerp_(rotated, taken * (1 - first))
    state["square"].lerp_(rotated.square(), taken * (1 - second))
    for axis in _rotated_axes(grad):
        rows = grad.movedim(axis, 1).flatten(2)
        state[f"covariance{axis}"].lerp_(rows @ rows.mT, taken * (1 - second))
    return _rotate(state["mean"] / state["square"].sqrt().add_(group["eps"]), state, back=True).mul_(taken)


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
    new = {}
    for axis in _rotated_axes(state["mean"]):
        basis = state[f"basis{axis}"].double()
        covariance = state[f"covariance{axis}"].double()
        trace = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        iterate = covariance @ basis / trace.clamp(min=1e-30) + DAMPING * basis
        # QR by Cholesky, which a GPU does for the whole stack at once. The damping bounds the condition number.
        triangle = torch.linalg.cholesky_ex(iterate.mT @ iterate, upper=True).L
        turned = torch.linalg.solve_triangular(triangle, iterate, upper=True, left=False)
        turns[axis] = (basis.mT @ turned).to(state["mean"])
        new[f"basis{axis}"] = turned.to(state["mean"])
    if not turns:
        return
    new["mean"] = _transform(state["mean"], turns)
    new["square"] = _transform(state["square"], {axis: turn.square() for axis, turn in turns.items()})
    for name, value in new.items():
        state[name].copy_(value)  # in place, where a CUDA graph will look for it
