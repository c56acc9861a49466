"""Ways to take a simulator's step: without gradients, or with gradients in little memory."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from gns_kan.data.state import Frames, State
from gns_kan.model.padded import can_pad
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import may_compile
from gns_kan.nn.kan import FrozenWeights, frozen
from gns_kan.rollout.padded_step import PaddedStep
from gns_kan.runtime.transfers import is_queued

Step = Callable[[State, Tensor], Frames]
"""Takes and gives what `Simulator.step` does."""


def memory_names(simulator: Simulator) -> list[str]:
    """The carried fields other than the positions. Only a step's last frame of them is needed."""
    return [field.name for field in simulator.fields if field.role == "carried" and field.name != "positions"]


def needs_gradients(inputs: Iterable[object]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in inputs)


def step_for(simulator: Simulator, gradients: bool, checkpoint: bool = True) -> Step:
    if gradients:
        return padded_on_a_gpu(simulator, checkpointed_step(simulator)) if checkpoint else simulator.step
    return inference_step(simulator)


def padded_on_a_gpu(simulator: Simulator, step: Step, cuda_graphs: bool = True) -> Step:
    """A `PaddedStep` where the device and the network allow one, and else the simulator's own `step`, as given.

    With the compiler turned off, nothing is recorded either.
    """
    if is_queued(simulator.device) and can_pad(simulator):
        recorded = cuda_graphs and may_compile(simulator.device.type)
        return PaddedStep(simulator, step, memory_names(simulator), recorded)
    return step


def inference_step(simulator: Simulator, step: Step | None = None) -> Step:
    """The simulator's step without gradients, or another that uses it. The weights must not change between calls."""
    kept = FrozenWeights()
    take_step = step or padded_on_a_gpu(simulator, simulator.step)

    def run(state: State, bounds: Tensor) -> Frames:
        with torch.no_grad(), frozen(simulator, kept):
            return take_step(state, bounds)

    return run


def checkpointed_step(simulator: Simulator) -> Step:
    """Keeps only its inputs for the backward pass. Torch's own checkpoint would keep each step's graph too."""
    weights = [parameter for parameter in simulator.parameters() if parameter.requires_grad]
    memories = memory_names(simulator)

    def run(state: State, bounds: Tensor) -> Frames:
        input_names = list(state)
        output_names: list[str] = []

        def flat_step(*values: Tensor) -> tuple[Tensor, ...]:
            frames = simulator.step(dict(zip(input_names, values, strict=True)), bounds)
            output_names[:] = frames
            return tuple(frames[name][-1:].clone() if name in memories else frames[name] for name in output_names)

        outputs = _Checkpointed.apply(flat_step, len(state), *state.values(), *weights)
        return dict(zip(output_names, outputs, strict=True))

    return run


class _Checkpointed(torch.autograd.Function):
    """Calls `function` on the first `count` tensors. The others are the weights that it uses."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., tuple[Tensor, ...]], count: int, *tensors: Tensor) -> Any:
        kind = tensors[0].device.type
        ctx.autocast = torch.autocast(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        ctx.function = function
        ctx.weights = tensors[count:]
        ctx.save_for_backward(*tensors[:count])
        ctx.set_materialize_grads(False)
        return function(*tensors[:count])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *output_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in ctx.saved_tensors]
        with torch.enable_grad(), ctx.autocast:
            outputs = ctx.function(*inputs)
        used = [k for k, grad in enumerate(output_grads) if grad is not None and outputs[k].requires_grad]
        needed = ctx.needs_input_grad[2:]
        wanted = [tensor for tensor, is_needed in zip([*inputs, *ctx.weights], needed, strict=True) if is_needed]
        grads: Any = [output_grads[k] for k in used]
        found = iter(torch.autograd.grad([outputs[k] for k in used], wanted, grads, allow_unused=True))
        return None, None, *(next(found) if is_needed else None for is_needed in needed)
