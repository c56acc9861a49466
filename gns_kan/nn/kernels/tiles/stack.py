"""A network's weights, packed for the kernels, and its two passes on tensors."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numba
import torch
from torch import Tensor

from gns_kan.nn.kernels.tiles import packing, passes
from gns_kan.nn.kernels.tiles.layout import IDENTITY, RELU, ROWS, SILU, LayerShape, Layout, layout_of, padded
from gns_kan.nn.kernels.tiles.packing import Addresses, Window
from gns_kan.nn.kernels.weights import Layer, Norm

_ACTIVATIONS = {"identity": IDENTITY, "silu": SILU, "relu": RELU}
LEAST_WORK = 2**19
"""The fewest multiplications that are worth a thread."""


class Edges(NamedTuple):
    """The rows are edges among the nodes that are `projected`. All are contiguous."""

    projected: Tensor
    senders: Tensor
    receivers: Tensor


class Saved(NamedTuple):
    """What the backward pass needs beside the inputs."""

    values: Tensor
    parts: int


class Gradients(NamedTuple):
    x: Tensor | None
    before: Tensor | None
    projected: Tensor | None
    packed: Tensor


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _addresses(layer: Layer) -> Addresses:
    return Addresses(layer.weight.data_ptr(), _address(layer.bias), _address(layer.splines), _address(layer.scaler))


def _shape(layer: Layer, inputs: int | None = None, outputs: int | None = None) -> LayerShape:
    own_outputs, own_inputs = layer.weight.shape
    count = 0 if layer.splines is None else layer.splines.shape[2]
    activation = _ACTIVATIONS[layer.activation]
    return LayerShape(inputs or own_inputs, outputs or own_outputs, activation, count, layer.scale, layer.shift)


@cache
def _start_threads() -> None:
    threads = torch.get_num_threads()
    numba.get_num_threads()  # starts Numba's pool, which resets the OpenMP thread count that torch shares
    torch.set_num_threads(threads)


def _parts(rows: int, layout: Layout) -> int:
    """How many threads share the rows."""
    _start_threads()
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    parts = max(1, min(threads, 2 * rows // ROWS, rows * layout.size // LEAST_WORK))
    if parts > 1 and numba.get_num_threads() != threads:
        numba.set_num_threads(threads)
    return parts


class Stack:
    """Layers one after the other, and then perhaps a layer norm. Every tensor is contiguous, in float32."""

    def __init__(
        self, shapes: Sequence[LayerShape], windows: list[tuple[int, Window]], layers: Sequence[Layer], norm: Norm | None
    ) -> None:
        """Each of the `windows` has the number of the layer that it is on."""
        self.layout = layout_of(tuple(shapes))
        self.inputs = shapes[0].inputs
        self.outputs = shapes[-1].outputs
        self.windows = windows
        self.layers = layers
        self.norm = norm
        self.packed = _empty(self.layout.size).zero_()
        address = self.packed.data_ptr()
        for number, window in windows:
            packing.pack(address, self.layout.layers, window, _addresses(layers[number]))
        if norm:
            packing.pack_norm(address, self.layout.norm, self.outputs, norm.weight.data_ptr(), norm.bias.data_ptr())

    @classmethod
    def of(cls, layers: Sequence[Layer], norm: Norm | None = None, first_input: int = 0) -> "Stack":
        """The whole network; or with `first_input`, one whose first layer lacks the earlier inputs and its bias."""
        shapes = [_shape(layer) for layer in layers]
        windows = [(k, Window(shape.inputs, shape.outputs, 0, k, 0, 1)) for k, shape in enumerate(shapes)]
        if first_input:
            windows[0] = 0, Window(shapes[0].inputs, shapes[0].outputs, first_input, 0, 0, 0)
            shapes[0] = _shape(layers[0], inputs=shapes[0].inputs - first_input)
        return cls(shapes, windows, layers, norm)

    @classmethod
    def projecting(cls, layer: Layer, width: int) -> "Stack":
        """What a node adds to the `layer` as its first `width` inputs, with the bias, and beside that as its next."""
        outputs, inputs = layer.weight.shape
        as_receiver = Window(inputs, outputs, 0, 0, 0, 1)
        as_sender = Window(inputs, outputs, width, 0, padded(outputs), 0)
        return cls([_shape(layer, width, 2 * padded(outputs))], [(0, as_receiver), (0, as_sender)], [layer], None)

    def forward(
        self,
        x: Tensor,
        out: Tensor | None,
        before: Tensor | None = None,
        residual: bool = False,
        edges: Edges | None = None,
        aggregated: Tensor | None = None,
        save: bool = False,
    ) -> Saved | None:
        """Fill `out` and add to `aggregated`, as `passes` describes."""
        rows = x.shape[0]
        parts = _parts(rows, self.layout)
        projected = None
        if edges:
            projected = edges.projected
            valid, ordered = passes.check_edges(_address(edges.senders), _address(edges.receivers), rows, projected.shape[0])
            if not valid:
                raise IndexError(f"an edge joins a node that is not among the {len(projected)} nodes")
            parts = parts if ordered else 1
        values = _empty(rows * (self.layout.saved_width + 1)) if save else None
        scratch = self._scratch(parts)
        job = self._job(x, before, residual, parts, scratch, edges, values, out, aggregated, projected)
        passes.forward(job, self.layout.layers, self.norm.epsilon if self.norm else 0.0)
        return None if values is None else Saved(values, parts)

    def backward(
        self,
        saved: Saved | None,
        x: Tensor,
        grad_out: Tensor | None,
        before: Tensor | None = None,
        residual: bool = False,
        edges: Edges | None = None,
        grad_aggregated: Tensor | None = None,
        for_inputs: bool = True,
    ) -> Gradients:
        """Those of `x` and `before` only `for_inputs`. One layer without a norm needs nothing `saved`."""
        layout = self.layout
        values, parts = saved or (None, _parts(x.shape[0], layout))
        backward_weights = _empty(layout.backward_size)
        packing.pack_for_backward(backward_weights.data_ptr(), self.packed.data_ptr(), layout.layers)
        grad_packed = _empty(parts, layout.size)
        grad_projected = _empty(parts, *edges.projected.shape) if edges else None
        grad_x = torch.empty_like(x) if for_inputs else None
        grad_before = torch.empty_like(before) if for_inputs and before is not None else None
        scratch = self._scratch(parts)
        tensors = values, grad_out, grad_aggregated, grad_projected, backward_weights, grad_packed, grad_x, grad_before
        passes.backward(self._job(x, before, residual, parts, scratch, edges, *tensors), layout.layers)
        return Gradients(grad_x, grad_before, None if grad_projected is None else _summed(grad_projected), _summed(grad_packed))

    def unpack(self, grad_packed: Tensor, grads: Sequence[Layer]) -> list[Tensor]:
        """Fill this stack's part of the layers' gradients, and return those of the norm's weight and bias."""
        address = grad_packed.data_ptr()
        for number, window in self.windows:
            packing.unpack(address, self.layout.layers, window, _addresses(self.layers[number]), _addresses(grads[number]))
        if not self.norm:
            return []
        starts = self.layout.norm, self.layout.norm + padded(self.outputs)
        return [grad_packed[start : start + self.outputs] for start in starts]

    def _scratch(self, parts: int) -> Tensor:
        return _empty(parts * passes.scratch_size(self.layout.widest, self.layout.saved_width))

    def _job(
        self, x: Tensor, before: Tensor | None, residual: bool, parts: int, scratch: Tensor, edges: Edges | None, *tensors: Tensor | None
    ) -> passes.Job:
        layout = self.layout
        rows, width = x.shape
        graph = (edges.projected.shape[0], edges.senders.data_ptr(), edges.receivers.data_ptr()) if edges else (0, 0, 0)
        norm = layout.norm if self.norm else 0
        weights = self.packed.data_ptr(), layout.size, norm, layout.saved_width, layout.widest
        inputs = x.data_ptr(), width, _address(before), int(residual)
        return passes.Job(rows, parts, scratch.data_ptr(), *weights, *inputs, *graph, *map(_address, tensors))


def _summed(partial: Tensor) -> Tensor:
    return partial[0] if len(partial) == 1 else partial.sum(0)
