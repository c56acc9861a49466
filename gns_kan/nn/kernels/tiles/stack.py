"""A network's weights, packed for the kernels, and its two passes on tensors."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from gns_kan.nn.kernels.operands import Gradients, Inputs, Layer, Norm
from gns_kan.nn.kernels.tiles import packing
from gns_kan.nn.kernels.tiles.backward import backward_kernel, summing_kernel
from gns_kan.nn.kernels.tiles.forward import forward_kernel
from gns_kan.nn.kernels.tiles.job import Job, check_edges
from gns_kan.nn.kernels.tiles.layout import IDENTITY, RELU, ROWS, SILU, LayerShape, Layout, layout_of, padded
from gns_kan.nn.kernels.tiles.packing import Addresses, Window
from gns_kan.nn.kernels.tiles.rows import RUN
from gns_kan.runtime.numba_threads import run_parts, share_among_threads

_ACTIVATIONS = {"identity": IDENTITY, "silu": SILU, "relu": RELU}
_CPU = torch.device("cpu")
LEAST_WORK = 2**18
"""The fewest multiplications that are worth a thread."""


class Saved(NamedTuple):
    """What the backward pass needs beside the inputs."""

    values: Tensor | None
    parts: int
    """Of the rows, one for each thread."""


class Stack:
    """Layers one after the other, and then perhaps a layer norm."""

    def __init__(self, layers: Sequence[Layer], norm: Norm | None, part: str = "whole", node_width: int = 0) -> None:
        """The first layer of an edge's network takes a receiver's and a sender's `node_width` values, and the edge's.

        The `part` "nodes" is that layer for the two nodes, which gives `Inputs.projected`. "edges" is all the rest.
        """
        self.layers = layers
        self.norm = norm
        self.layout, self.windows, self.outputs = _plan(tuple(map(_shape, layers)), part, node_width)
        self.table = self.layout.layers.data_ptr()
        self.has_splines = layers[0].splines is not None
        self.sources = [_addresses(layer) for layer in layers]
        self.packed = _empty(self.layout.size).zero_()
        address = self.packed.data_ptr()
        for window in self.windows:
            layer = layers[window.layer]
            packing.pack(address, self.table, window, self.sources[window.layer], layer.scale, layer.shift)
        if norm:
            weight, bias, epsilon = norm
            packing.pack_norm(address, self.layout.norm, self.outputs, weight.data_ptr(), bias.data_ptr(), epsilon)

    def forward(self, inputs: Inputs, out: Tensor, aggregated: Tensor | None = None, save: bool = False) -> Saved:
        """Fill `out` and add to `aggregated`, as `job` describes."""
        rows = inputs.x.shape[0]
        parts = self._parts(rows)
        if inputs.projected is not None and not _are_sorted(inputs, inputs.projected.shape[0]):
            parts = 1
        saved = Saved(_empty(rows * (self.layout.saved_width + 1) + RUN) if save else None, parts)
        scratch = _empty(parts * self.layout.scratch_size)
        job = self._job(inputs, saved, scratch, out, aggregated, inputs.projected)
        run_parts(forward_kernel(self.has_splines), job, parts)
        return saved

    def backward(
        self,
        inputs: Inputs,
        saved: Saved | None,
        grad_out: Tensor | None,
        grad_aggregated: Tensor | None = None,
        for_rows: bool = True,
    ) -> Gradients:
        """Those of `x` and `before` only `for_rows`. One layer without a norm needs nothing `saved`."""
        layout = self.layout
        saved = saved or Saved(None, self._parts(inputs.x.shape[0]))
        parts = saved.parts
        backward_weights = _empty(layout.backward_size)
        packing.pack_for_backward(backward_weights.data_ptr(), self.packed.data_ptr(), self.table, len(self.layers))
        grad_x = torch.empty_like(inputs.x) if for_rows else None
        grad_before = torch.empty_like(inputs.before) if for_rows and inputs.before is not None else None
        grad_projected = None if inputs.projected is None else _empty(parts, *inputs.projected.shape)
        grad_packed = _empty(parts * layout.size)
        scratch = _empty(parts * layout.scratch_size)
        job = self._job(
            inputs,
            saved,
            scratch,
            grad_out,
            grad_aggregated,
            grad_projected,
            backward_weights=backward_weights.data_ptr(),
            grad_weights=grad_packed.data_ptr(),
            grad_x=_address(grad_x),
            grad_before=_address(grad_before),
        )
        run_parts(backward_kernel(self.has_splines), job, parts)
        if parts > 1:
            run_parts(summing_kernel(), job, parts)
        return Gradients(grad_x, grad_before, None if grad_projected is None else grad_projected[0], grad_packed)

    def unpack(self, grad_packed: Tensor, grads: Sequence[Layer]) -> list[Tensor]:
        """Fill this stack's part of the layers' gradients, and return those of the norm's weight and bias."""
        address = grad_packed.data_ptr()
        for window in self.windows:
            target = _addresses(grads[window.layer])
            packing.unpack(address, self.table, window, self.sources[window.layer], target)
        if not self.norm:
            return []
        starts = self.layout.norm, self.layout.norm + padded(self.outputs)
        return [grad_packed[start : start + self.outputs].clone() for start in starts]

    def _parts(self, rows: int) -> int:
        return share_among_threads(min(2 * rows // ROWS, rows * self.layout.size // LEAST_WORK))

    def _job(
        self,
        inputs: Inputs,
        saved: Saved,
        scratch: Tensor,
        out: Tensor | None,
        aggregated: Tensor | None,
        projected: Tensor | None,
        **backward: int,
    ) -> Job:
        layout = self.layout
        rows, width = inputs.x.shape
        return Job(
            rows=rows,
            parts=saved.parts,
            scratch=scratch.data_ptr(),
            scratch_size=layout.scratch_size,
            layers=self.table,
            depth=len(self.layers),
            weights=self.packed.data_ptr(),
            weights_size=layout.size,
            norm=layout.norm if self.norm else 0,
            saved_width=layout.saved_width,
            widest=layout.widest,
            work=layout.work,
            x=inputs.x.data_ptr(),
            width=width,
            before=_address(inputs.before),
            residual=int(inputs.residual),
            nodes=0 if inputs.projected is None else inputs.projected.shape[0],
            senders=_address(inputs.senders),
            receivers=_address(inputs.receivers),
            saved=_address(saved.values),
            out=_address(out),
            aggregated=_address(aggregated),
            projected=_address(projected),
            **backward,
        )


@cache
def _plan(shapes: tuple[LayerShape, ...], part: str, node_width: int) -> tuple[Layout, list[Window], int]:
    """A stack's layout, the windows that fill it, and its number of outputs."""
    if any(earlier.outputs != later.inputs for earlier, later in pairwise(shapes)):
        raise ValueError(f"layers of shapes {[shape[:2] for shape in shapes]} do not follow one another")
    windows = [Window(shape.inputs, shape.outputs, 0, k, 0, has_bias=1) for k, shape in enumerate(shapes)]
    first = shapes[0]
    if part == "nodes":
        as_sender = windows[0]._replace(first_input=node_width, first_column=padded(first.outputs), has_bias=0)
        windows = [windows[0], as_sender]
        shapes = (first._replace(inputs=node_width, outputs=2 * padded(first.outputs)),)
    elif part == "edges":
        windows[0] = windows[0]._replace(first_input=2 * node_width, has_bias=0)
        shapes = (first._replace(inputs=first.inputs - 2 * node_width, has_bias=0), *shapes[1:])
    return layout_of(shapes), windows, shapes[-1].outputs


def _shape(layer: Layer) -> LayerShape:
    outputs, inputs = layer.weight.shape
    count = 0 if layer.splines is None else layer.splines.shape[2]
    return LayerShape(inputs, outputs, _ACTIVATIONS[layer.activation], layer.bias is not None, count)


def _are_sorted(edges: Inputs, nodes: int) -> bool:
    """By receiver. The kernels check no index, so that is done here too."""
    valid, ordered = check_edges(_address(edges.senders), _address(edges.receivers), edges.x.shape[0], nodes)
    if not valid:
        raise IndexError(f"an edge joins a node that is not among the {nodes} nodes")
    return ordered


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device=_CPU)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _addresses(layer: Layer) -> Addresses:
    return Addresses(layer.weight.data_ptr(), _address(layer.bias), _address(layer.splines), _address(layer.scaler))
