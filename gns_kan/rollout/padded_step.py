"""A step for a GPU: padded to a few sizes, and replayed as a CUDA graph. It waits once, to learn if all fitted."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.data.state import Frames, State
from gns_kan.model.padded import FILLERS, padded_state, padded_step, size_names
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.cuda_graphs import CudaGraphRunner, padded_size

MOST_PARTICLES = 2**18
LARGEST_SIZE = 2**25
"""Past either, waiting is no part of a step's time to speak of, and the plain step needs less memory."""
MOST_REPLAYED_ROWS = 2**18
"""Of nodes or edges. Launches do not bound a step on a larger graph, so it is not recorded."""
HEADROOM = {"nodes": 1.5, "edges": 1.1, "candidates": 1.3}
"""Once a size has been outgrown, each becomes at least this times its count. Edges cost the most."""
FIRST_SIZES = {"nodes": 0.05, "edges": 4, "candidates": 16}
"""For each particle."""
EAGER_CALLS = 2
"""With the same sizes, before a recording. So a short rollout makes none."""

Tensors = dict[str, Tensor]


class FiniteFrames(dict[str, Tensor]):
    """A step's frames, whose positions are known to be finite."""


class PaddedStep:
    """A `Step`. For gradients it keeps only its inputs, and the backward pass, which never waits, steps again.

    A step whose graph has not fitted is taken again with larger sizes. One that is too large goes to `plain_step`.
    Only the last frame of the `memories` is given.
    """

    def __init__(
        self,
        simulator: Simulator,
        plain_step: Callable[[State, Tensor], Frames],
        memories: list[str],
        cuda_graphs: bool = True,
    ) -> None:
        self.simulator = simulator
        self.plain_step = plain_step
        self.memories = memories
        self.weights = {name: weight for name, weight in simulator.named_parameters() if weight.requires_grad}
        self.size_names = size_names(simulator)
        self.sizes: dict[int, tuple[int, ...]] = {}  # by the padded number of particles; they only grow
        self.runner = None
        if cuda_graphs:
            with torch.cuda.device(simulator.device):
                self.runner = CudaGraphRunner(_run, EAGER_CALLS)

    def __call__(self, state: State, bounds: Tensor) -> Frames:
        count = len(state["positions"])
        if count > MOST_PARTICLES:
            return self.plain_step(state, bounds)
        with torch.no_grad():
            inputs = padded_state(state, padded_size(count + FILLERS, 4)) | {"bounds": bounds}
            outputs, finite = self._fitted(inputs)
        if outputs is None:
            return self.plain_step(state, bounds)
        frames = {name: _own_copy(values[:, :count]) for name, values in outputs.items()}
        sources = {name: values for name, values in state.items() if values.requires_grad}
        if torch.is_grad_enabled() and (sources or self.weights):
            frames = self._with_gradients(frames, inputs, sources)
        return FiniteFrames(frames) if finite else frames

    def _fitted(self, inputs: Tensors) -> tuple[Frames | None, bool]:
        """The padded frames, which last until the next call, and whether they are finite."""
        particles = len(inputs["positions"])
        if particles not in self.sizes:
            self.sizes[particles] = tuple(_size_for(name, FIRST_SIZES[name] * particles) for name in self.size_names)
        while True:
            sizes = self.sizes[particles]
            frames, report = self._call(_frames_and_report, inputs, tuple(self.memories))
            *counts, finite = report.tolist()
            if all(count < size for count, size in zip(counts, sizes, strict=True)):
                return frames, bool(finite)
            if max(counts) > LARGEST_SIZE:
                return None, False
            self.sizes[particles] = tuple(map(max, sizes, map(_size_for, self.size_names, counts)))

    def _with_gradients(self, frames: Frames, inputs: Tensors, sources: State) -> Frames:
        """`frames` of the padded `inputs`, with gradients for the weights and for the fields `sources`."""
        count = frames["positions"].shape[1]
        spare = len(inputs["positions"]) - count
        names = tuple(frames)
        kind = self.simulator.device.type
        autocast = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), False

        def backward(*frame_grads: Tensor) -> list[Tensor]:
            padded = (nn.functional.pad(grad, [0, 0, 0, spare]) for grad in frame_grads)
            given = inputs | {_gradient_name(name): grad for name, grad in zip(names, padded, strict=True)}
            with torch.autocast(kind, *autocast):
                of_fields, of_weights = self._call(_gradients, given, tuple(sources), tuple(self.weights))
            parts = of_weights.clone().split([weight.numel() for weight in self.weights.values()] or [0])
            weight_grads = [part.view_as(weight) for part, weight in zip(parts, self.weights.values(), strict=False)]
            return [_own_copy(grad[:count]) for grad in of_fields] + weight_grads

        joined = _Joined.apply(list(frames.values()), backward, *sources.values(), *self.weights.values())
        return dict(zip(names, joined, strict=True))

    def _call(self, function: Callable[..., Any], tensors: Tensors, *constants: object) -> Any:
        particles = len(tensors["positions"])
        sizes = self.sizes[particles]
        rows = max(size for name, size in zip(self.size_names, sizes, strict=True) if name != "candidates")
        run = self.runner if self.runner and rows <= MOST_REPLAYED_ROWS else _run
        return run(tensors, function, self.simulator, self.simulator.training, sizes, *constants)


def _run(tensors: Tensors, function: Callable[..., Any], simulator: Simulator, training: bool, *constants: Any) -> Any:
    """All arguments but the first tell recordings apart, and `training` serves only that."""
    return function(simulator, tensors, *constants)


def _frames_and_report(
    simulator: Simulator, inputs: Tensors, sizes: tuple[int, ...], memories: tuple[str, ...]
) -> tuple[Frames, Tensor]:
    """The report has the counts, and then whether the positions are finite."""
    frames, counts = padded_step(simulator, inputs, inputs["bounds"], sizes)
    finite = (frames["positions"].isfinite() | inputs["is_copy"][:, None]).all()
    return frames | {name: frames[name][-1:] for name in memories}, torch.cat([counts, finite[None]])


def _gradients(
    simulator: Simulator, given: Tensors, sizes: tuple[int, ...], fields: tuple[str, ...], weights: tuple[str, ...]
) -> tuple[tuple[Tensor, ...], Tensor]:
    """Of the `fields`, and of the `weights` end to end. `given` has the inputs, and the gradients of the frames."""
    sources = {name: given[name].detach().requires_grad_() for name in fields}
    # The same memory under other names, which have none of DDP's hooks or streams.
    aliases = {name: simulator.get_parameter(name).detach().requires_grad_() for name in weights}
    with torch.enable_grad(), torch.nn.utils.stateless._reparametrize_module(simulator, aliases):
        frames, _ = padded_step(simulator, given | sources, given["bounds"], sizes)
        used = [name for name, values in frames.items() if values.requires_grad and _gradient_name(name) in given]
        grads = {name: given[_gradient_name(name)] for name in used}
        outputs = [frames[name][-len(grad) :] for name, grad in grads.items()]
    wanted = [*sources.values(), *aliases.values()]
    with torch.autocast(simulator.device.type, enabled=False):
        found = torch.autograd.grad(outputs, wanted, list(grads.values()), materialize_grads=True)
    flat = [grad.reshape(-1) for grad in found[len(fields) :]]
    return found[: len(fields)], torch.cat(flat) if flat else found[0].new_empty(0)


class _Joined(torch.autograd.Function):
    """Joins outputs that are already known to the autograd graph. `backward` gives the gradients of the sources."""

    @staticmethod
    def forward(ctx: Any, outputs: list[Tensor], backward: Callable[..., list[Tensor]], *sources: Tensor) -> Any:
        ctx.gradients = backward
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients(*grads)


def _gradient_name(name: str) -> str:
    return f"gradient of {name}"


def _size_for(name: str, count: float) -> int:
    return padded_size(int(HEADROOM[name] * count) + 1, 8)


def _own_copy(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format)
