"""A whole KAN or MLP on a CPU in one pass over its rows, with the layer norm, the residual and the sum around it.

A caller keeps its definition in built-in operators, for when `fused_network` gives None. That also gives second
derivatives, so each operation takes it as a function of the operation's own tensors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gns_kan.nn.kernels import chosen_kernel
from gns_kan.nn.kernels.weights import Layer, Norm
from gns_kan.nn.network import Network

if TYPE_CHECKING:
    from gns_kan.nn.kernels.tiles.stack import Stack

_kept: ContextVar[dict[Network, "FusedNetwork | None"] | None] = ContextVar("kept", default=None)


def kernels_take(values: Tensor) -> bool:
    """Whether the CPU's kernels may work on these values."""
    if torch.compiler.is_compiling() or not values.is_cpu or values.dtype != torch.float32:
        return False
    transformed = torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active()
    return not transformed and chosen_kernel() in ("auto", "numba") and not torch.jit.is_tracing()


@contextmanager
def keeping_packed(kept: dict[Any, Any]) -> Iterator[None]:
    """In the block, networks are packed only if they are not in `kept`. Their weights must not change meanwhile."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)


def fused_network(network: Network, norm: nn.Module | None, x: Tensor) -> "FusedNetwork | None":
    """The `network` and the `norm` after it, if the kernels cover them and their input `x`."""
    if not kernels_take(x) or not x.numel():
        return None
    kept = _kept.get()
    if kept is None:
        return _fused(network, norm)
    if network not in kept:
        kept[network] = _fused(network, norm)
    return kept[network]


def _fused(network: Network, norm: nn.Module | None) -> "FusedNetwork | None":
    layers = network.kernel_layers()
    if layers is None or (norm is not None and type(norm) is not nn.LayerNorm):
        return None
    fused = FusedNetwork(layers, None if norm is None else Norm(norm.weight, norm.bias, norm.eps))
    plain = all(tensor.dtype == torch.float32 and tensor.is_cpu and tensor.is_contiguous() for tensor in fused.parameters)
    return fused if plain else None


class FusedNetwork:
    def __init__(self, layers: list[Layer], norm: Norm | None) -> None:
        self.layers = layers
        self.norm = norm
        self.parameters = [tensor for layer in layers for tensor in layer.tensors()]
        if norm:
            self.parameters += [norm.weight, norm.bias]
        self.inputs = layers[0].weight.shape[1]
        self.outputs = layers[-1].weight.shape[0]

    def on_rows(self, definition: Callable[..., Tensor], x: Tensor, before: Tensor | None = None) -> Tensor:
        """`norm(network(x))`; or with `before`, `x + norm(network(cat([before, x], 1)))`."""
        x = x.contiguous()
        inputs = [x] if before is None else [x, before.contiguous()]
        if x.dim() != 2 or sum(part.shape[1] for part in inputs) != self.inputs:
            raise ValueError(f"a network with {self.inputs} inputs got {[list(part.shape) for part in inputs]}")
        if torch.is_grad_enabled():
            return _OnRows.apply(self, definition, len(inputs), *inputs, *self.parameters)
        return self.forward_rows(*inputs)[0]

    def forward_rows(self, x: Tensor, before: Tensor | None = None, save: bool = False) -> tuple[Tensor, Any]:
        out = x.new_empty(x.shape[0], self.outputs)
        return out, self.whole.forward(x, out, before, before is not None, save=save)

    def on_edges(
        self,
        definition: Callable[..., Tensor],
        nodes: Tensor,
        edges: list[Tensor],
        senders: list[Tensor],
        receivers: list[Tensor],
    ) -> Tensor:
        """With `m = norm(network(cat([nodes[receivers], nodes[senders], edges], 1)))`, its sums at the receivers.

        Each piece in `edges` is replaced by `edges + m`; without gradients, in place.
        """
        nodes = nodes.contiguous()
        if torch.is_grad_enabled():
            sums = []
            for piece, values in enumerate(edges):
                graph = senders[piece].contiguous(), receivers[piece].contiguous()
                arguments = self, definition, *graph, nodes, values.contiguous(), *self.parameters
                aggregated, edges[piece] = _OnEdges.apply(*arguments)
                sums.append(aggregated)
            return sum(sums[1:], sums[0])
        projected = self.project(nodes)
        aggregated = torch.zeros_like(nodes)
        for piece, values in enumerate(edges):
            edges[piece] = values = values.contiguous()
            graph = _edges(projected, senders[piece].contiguous(), receivers[piece].contiguous())
            self.of_edges.forward(values, values, None, True, graph, aggregated)
        return aggregated

    def project(self, nodes: Tensor) -> Tensor:
        projected = nodes.new_empty(nodes.shape[0], self.projecting.outputs)
        self.projecting.forward(nodes, projected)
        return projected

    @cached_property
    def whole(self) -> "Stack":
        return _stack_type().of(self.layers, self.norm)

    @cached_property
    def of_edges(self) -> "Stack":
        return _stack_type().of(self.layers, self.norm, 2 * self.outputs)

    @cached_property
    def projecting(self) -> "Stack":
        return _stack_type().projecting(self.layers[0], self.outputs)

    def gradients(self, *found: tuple["Stack", Tensor]) -> list[Tensor]:
        """Of the `parameters`, from those of the stacks that hold them."""
        layers = [layer.like() for layer in self.layers]
        of_norm = [grad for stack, packed in found for grad in stack.unpack(packed, layers)]
        return [tensor for layer in layers for tensor in layer.tensors()] + of_norm


def _stack_type() -> type["Stack"]:
    from gns_kan.nn.kernels.tiles.stack import Stack  # Numba takes long to import

    return Stack


def _edges(*tensors):
    from gns_kan.nn.kernels.tiles.stack import Edges

    return Edges(*tensors)


def _by_definition(outputs: Sequence[Tensor], inputs: Sequence[Tensor], grads: Sequence[Tensor | None]) -> list[Any]:
    """Gradients that can themselves be differentiated."""
    pairs = [(output, grad) for output, grad in zip(outputs, grads, strict=True) if grad is not None]
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    used, given = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(used, wanted, given, create_graph=True, allow_unused=True))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class _OnRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: FusedNetwork, definition: Any, count: int, *tensors: Tensor) -> Tensor:
        out, (values, ctx.parts) = network.forward_rows(*tensors[:count], save=True)
        ctx.network = network
        ctx.definition = definition
        ctx.count = count
        ctx.save_for_backward(values, *tensors)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, *tensors = ctx.saved_tensors
        inputs = tensors[: ctx.count]
        if torch.is_grad_enabled():
            inputs = [tensor.view_as(tensor) for tensor in inputs]  # or one's gradient could flow on through another
            return None, None, None, *_by_definition([ctx.definition(*inputs)], [*inputs, *tensors[ctx.count :]], [grad])
        stack = ctx.network.whole
        before = inputs[1] if ctx.count == 2 else None
        needed = any(ctx.needs_input_grad[3 : 3 + ctx.count])
        found = stack.backward((values, ctx.parts), inputs[0], grad.contiguous(), before, before is not None, for_inputs=needed)
        return None, None, None, *found[: ctx.count], *ctx.network.gradients((stack, found.packed))


class _OnEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: FusedNetwork, definition: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        senders, receivers, nodes, edges = tensors[:4]
        projected = network.project(nodes)
        aggregated = torch.zeros_like(nodes)
        out = torch.empty_like(edges)
        graph = _edges(projected, senders, receivers)
        values, ctx.parts = network.of_edges.forward(edges, out, None, True, graph, aggregated, save=True)
        ctx.network = network
        ctx.definition = definition
        ctx.save_for_backward(values, projected, *tensors)
        ctx.set_materialize_grads(False)
        return aggregated, out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        values, projected, senders, receivers, nodes, edges, *parameters = ctx.saved_tensors
        if torch.is_grad_enabled():
            inputs = [nodes.view_as(nodes), edges.view_as(edges)]
            pieces = inputs[1:]
            outputs = [ctx.definition(inputs[0], pieces, [senders], [receivers]), pieces[0]]
            return None, None, None, None, *_by_definition(outputs, [*inputs, *parameters], grads)
        network = ctx.network
        grad_aggregated, grad_out = (None if grad is None else grad.contiguous() for grad in grads)
        graph = _edges(projected, senders, receivers)
        of_edges = network.of_edges.backward((values, ctx.parts), edges, grad_out, None, True, graph, grad_aggregated)
        of_nodes = network.projecting.backward(None, nodes, of_edges.projected)
        of_parameters = network.gradients((network.of_edges, of_edges.packed), (network.projecting, of_nodes.packed))
        return None, None, None, None, of_nodes.x, of_edges.x, *of_parameters
