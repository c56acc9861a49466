"""A whole KAN or MLP on a CPU in one pass over its rows, with the layer norm, the residual and the sum around it.

A caller keeps its definition in built-in operators, for when `fused_network` gives None. Second derivatives come from
that too, so each operation is given it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gns_kan.nn.kernels import kernels_take
from gns_kan.nn.kernels.operands import Inputs, Layer, Norm

if TYPE_CHECKING:
    from gns_kan.nn.kernels.tiles.stack import Stack


class Fusable(nn.Module):
    """A module that the kernels may be able to run."""

    def kernel_layers(self) -> list[Layer] | None:
        """Its layers, or None if the kernels do not cover them."""
        return None

    @torch.jit.unused
    def by_kernels(self, definition: Callable[[Tensor], Tensor], x: Tensor, norm: nn.LayerNorm | None = None) -> Tensor:
        """`definition(x)`, which is this module and then any `norm`, for inputs [..., width]."""
        fused = fused_network(self, norm, x)
        if fused is None or x.shape[-1] != fused.inputs:
            return definition(x)
        if x.dim() == 2:
            return fused.on_rows(definition, x)
        return fused.on_rows(definition, x.reshape(-1, fused.inputs)).view(*x.shape[:-1], -1)


Packed = dict[Fusable, dict[nn.Module | None, "FusedNetwork | None"]]
"""For each network, its packed weights by the norm that follows it."""

_kept: ContextVar[Packed | None] = ContextVar("kept", default=None)


@contextmanager
def keeping_packed(kept: Packed) -> Iterator[None]:
    """In the block, the networks in `kept` are packed only once for calls without gradients."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)


def fused_network(network: Fusable, norm: nn.LayerNorm | None, x: Tensor) -> "FusedNetwork | None":
    """The `network` and the `norm` after it, if the kernels cover them and their input `x`."""
    if not kernels_take(x) or not x.numel():
        return None
    kept = _kept.get()
    if kept is None or network not in kept or torch.is_grad_enabled():
        return _fused(network, norm)
    if norm not in kept[network]:
        kept[network][norm] = _fused(network, norm)
    return kept[network][norm]


def _fused(network: Fusable, norm: nn.LayerNorm | None) -> "FusedNetwork | None":
    layers = network.kernel_layers()
    if layers is None:
        return None
    if norm is not None and not _is_usual_norm(norm, layers[-1].weight.shape[0]):
        return None
    fused = FusedNetwork(layers, None if norm is None else Norm(norm.weight, norm.bias, norm.eps))
    for parameter in fused.parameters:
        if parameter.dtype != torch.float32 or not parameter.is_cpu or not parameter.is_contiguous():
            return None
    return fused


def _is_usual_norm(norm: nn.LayerNorm, width: int) -> bool:
    return is_plain(norm, nn.LayerNorm) and norm.bias is not None and norm.normalized_shape == (width,)


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether it is just that kind of module, and no one is waiting for it to be called."""
    return type(module) is kind and not (module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


class FusedNetwork:
    """Its weights are packed when they are first used."""

    def __init__(self, layers: list[Layer], norm: Norm | None) -> None:
        self.layers = layers
        self.norm = norm
        self.parameters = [tensor for layer in layers for tensor in layer.tensors()]
        if norm:
            self.parameters += [norm.weight, norm.bias]
        self.inputs = layers[0].weight.shape[1]
        self.outputs = layers[-1].weight.shape[0]

    def on_rows(self, definition: Callable[..., Tensor], x: Tensor, before: Tensor | None = None) -> Tensor:
        """`norm(network(x))`; or with `before`, `x + norm(network(cat([before, x], 1)))`.

        `x` is [rows, inputs], or with `before` half as wide.
        """
        x = x.contiguous()
        if before is not None:
            if not 2 * x.shape[1] == self.inputs == 2 * self.outputs or before.shape != x.shape:
                raise ValueError(f"a network from {self.inputs} to {self.outputs} cannot update {list(x.shape)}")
            before = before.contiguous()
        if torch.is_grad_enabled():
            return _OnRows.apply(self, definition, x, before, *self.parameters)
        out = x.new_empty(x.shape[0], self.outputs)
        self.whole.forward(Inputs(x, before, before is not None), out)
        return out

    def on_edges(
        self,
        definition: Callable[..., Tensor],
        nodes: Tensor,
        edges: list[Tensor],
        senders: list[Tensor],
        receivers: list[Tensor],
    ) -> Tensor:
        """The sums at the receivers of `m = norm(network(cat([nodes[receivers], nodes[senders], edges], 1)))`.

        Each piece in `edges` is replaced by `edges + m`; without gradients, in place.
        """
        nodes = nodes.contiguous()
        pieces = [self._checked(nodes, *piece) for piece in zip(edges, senders, receivers, strict=True)]
        if torch.is_grad_enabled():
            sums = []
            for number, piece in enumerate(pieces):
                aggregated, edges[number] = _OnEdges.apply(self, definition, nodes, *piece, *self.parameters)
                sums.append(aggregated)
            return sum(sums[1:], sums[0])
        projected = self.project(nodes)
        aggregated = torch.zeros_like(nodes)
        for number, (values, *ends) in enumerate(pieces):
            self.of_edges.forward(Inputs(values, None, True, projected, *ends), values, aggregated)
            edges[number] = values
        return aggregated

    def _checked(self, nodes: Tensor, edges: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Tensor, ...]:
        """The kernels would read past the end of a tensor that is too small."""
        count, width = edges.shape
        widths_fit = 3 * nodes.shape[1] == 3 * width == 3 * self.outputs == self.inputs
        if not widths_fit or not senders.shape == receivers.shape == (count,):
            shapes = ", ".join(str(list(tensor.shape)) for tensor in (nodes, edges, senders, receivers))
            raise ValueError(f"nodes, edges, senders and receivers of shapes {shapes} do not fit together")
        return edges.to(nodes).contiguous(), senders.long().contiguous(), receivers.long().contiguous()

    def project(self, nodes: Tensor) -> Tensor:
        projected = nodes.new_empty(nodes.shape[0], self.of_nodes.outputs)
        self.of_nodes.forward(Inputs(nodes), projected)
        return projected

    @cached_property
    def whole(self) -> "Stack":
        return _stack_type()(self.layers, self.norm)

    @cached_property
    def of_edges(self) -> "Stack":
        return _stack_type()(self.layers, self.norm, "edges", self.outputs)

    @cached_property
    def of_nodes(self) -> "Stack":
        return _stack_type()(self.layers[:1], None, "nodes", self.outputs)

    def gradients(self, *found: tuple["Stack", Tensor]) -> list[Tensor]:
        """Of the `parameters`, from those of the stacks that hold them."""
        layers = [layer.empty_like() for layer in self.layers]
        of_norm = [grad for stack, packed in found for grad in stack.unpack(packed, layers)]
        return [tensor for layer in layers for tensor in layer.tensors()] + of_norm


@cache
def _stack_type() -> type["Stack"]:
    from gns_kan.nn.kernels.tiles.stack import Stack  # Numba takes long to import

    return Stack


def _differentiable(outputs: Sequence[Tensor], inputs: Sequence[Any], grads: Sequence[Tensor | None]) -> list[Any]:
    """Gradients that can themselves be differentiated."""
    used, given = zip(*[pair for pair in zip(outputs, grads, strict=True) if pair[1] is not None], strict=True)
    needed = [tensor is not None and tensor.requires_grad for tensor in inputs]
    wanted = [tensor for tensor, is_needed in zip(inputs, needed, strict=True) if is_needed]
    found = iter(torch.autograd.grad(used, wanted, given, create_graph=True, allow_unused=True))
    return [next(found) if is_needed else None for is_needed in needed]


def _own(tensor: Tensor | None) -> Any:
    """A new node in the graph, so that no gradient reaches it but through what is computed from it now."""
    return None if tensor is None else tensor.view_as(tensor)


class _OnRows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, network: FusedNetwork, definition: Any, x: Tensor, before: Tensor | None, *parameters: Tensor
    ) -> Tensor:
        out = x.new_empty(x.shape[0], network.outputs)
        saved = network.whole.forward(Inputs(x, before, before is not None), out, save=True)
        ctx.network = network
        ctx.definition = definition
        ctx.saved = saved._replace(values=None)
        ctx.save_for_backward(saved.values, x, before, *parameters)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, x, before, *parameters = ctx.saved_tensors
        if torch.is_grad_enabled():
            x, before = _own(x), _own(before)
            out = ctx.definition(x) if before is None else ctx.definition(x, before)
            return None, None, *_differentiable([out], [x, before, *parameters], [grad])
        stack = ctx.network.whole
        inputs = Inputs(x, before, before is not None)
        saved = ctx.saved._replace(values=values)
        found = stack.backward(inputs, saved, grad.contiguous(), for_rows=any(ctx.needs_input_grad[2:4]))
        return None, None, found.x, found.before, *ctx.network.gradients((stack, found.packed))


class _OnEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: FusedNetwork, definition: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        nodes, edges, senders, receivers = tensors[:4]
        projected = network.project(nodes)
        aggregated = torch.zeros_like(nodes)
        out = torch.empty_like(edges)
        inputs = Inputs(edges, None, True, projected, senders, receivers)
        saved = network.of_edges.forward(inputs, out, aggregated, save=True)
        ctx.network = network
        ctx.definition = definition
        ctx.saved = saved._replace(values=None)
        ctx.save_for_backward(saved.values, projected, *tensors)
        ctx.set_materialize_grads(False)
        return aggregated, out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        values, projected, nodes, edges, senders, receivers, *parameters = ctx.saved_tensors
        if torch.is_grad_enabled():
            nodes, edges = _own(nodes), _own(edges)
            pieces = [edges]
            aggregated = ctx.definition(nodes, pieces, [senders], [receivers])
            return None, None, *_differentiable([aggregated, *pieces], [nodes, edges, None, None, *parameters], grads)
        network = ctx.network
        grad_aggregated, grad_out = (None if grad is None else grad.contiguous() for grad in grads)
        inputs = Inputs(edges, None, True, projected, senders, receivers)
        of_edges = network.of_edges.backward(inputs, ctx.saved._replace(values=values), grad_out, grad_aggregated)
        of_nodes = network.of_nodes.backward(Inputs(nodes), None, of_edges.projected)
        of_parameters = network.gradients((network.of_edges, of_edges.packed), (network.of_nodes, of_nodes.packed))
        return None, None, of_nodes.x, of_edges.x, None, None, *of_parameters
