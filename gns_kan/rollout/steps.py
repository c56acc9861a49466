"""Ways to take a simulator's step: without gradients, or with gradients in little memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gns_kan.model.simulator import Simulator
from gns_kan.nn import frozen

Step = Callable[[Tensor, Tensor, Tensor, Any, Tensor | None], Tensor]
"""Takes and gives what `Simulator.forward` does."""


def inference_step(simulator: Simulator, step: Step | None = None) -> Step:
    """The simulator's step, or another that uses it. Its weights must not change from one call to the next."""
    packed: dict[Any, Tensor] = {}

    def run(*arguments: Any) -> Tensor:
        with torch.no_grad(), frozen(simulator, packed):
            return (step or simulator)(*arguments)

    return run


def checkpointed_step(simulator: Simulator) -> Step:
    """Keeps only its inputs for the backward pass. Torch's own checkpoint would keep each step's graph too."""
    weights = [each for each in simulator.parameters() if each.requires_grad]
    return lambda *arguments: _Recomputed.apply(simulator, *arguments, *weights)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, simulator: Simulator, history: Tensor, types: Tensor, material: Tensor, *rest: Any) -> Tensor:
        kind = history.device.type
        ctx.autocast = torch.autocast(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        ctx.simulator, ctx.rest = simulator, rest
        ctx.save_for_backward(history, types, material)
        return simulator(history, types, material, *rest[:2])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = (each.detach().requires_grad_(each.requires_grad) for each in ctx.saved_tensors)
        inputs = ctx.simulator, *saved, *ctx.rest
        with torch.enable_grad(), ctx.autocast:
            following = ctx.simulator(*inputs[1:6])
        wanted = [each for each, needed in zip(inputs, ctx.needs_input_grad, strict=True) if needed]
        grads = iter(torch.autograd.grad(following, wanted, grad, allow_unused=True))
        return tuple(next(grads) if needed else None for needed in ctx.needs_input_grad)
