"""Encode, process, decode. Edges come in pieces, so that only their latents are ever held for all of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gns_kan.data.fields import Field
from gns_kan.graph.coarse import CoarseGraph, cluster_sum
from gns_kan.model.radius_graph.pair_forces import add_pair_forces
from gns_kan.model.settings import Architecture
from gns_kan.model.updaters import updater
from gns_kan.nn.compiling import compiled
from gns_kan.nn.fused import fused_network
from gns_kan.nn.network import PlainNetwork


class Latents(NamedTuple):
    """An encoded graph."""

    nodes: Tensor
    edges: list[Tensor]
    senders: list[Tensor]
    receivers: list[Tensor]
    near_wall: Tensor


class Encoder(nn.Module):
    def __init__(self, architecture: Architecture, n_in: int) -> None:
        super().__init__()
        self.function = updater(architecture, n_in, architecture.latent_size)
        self.norm = nn.LayerNorm(architecture.latent_size)

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.norm.weight)
        if not torch.jit.is_scripting():
            return self.function.by_kernels(self._encode, features, self.norm)
        return self._encode(features)

    def _encode(self, features: Tensor) -> Tensor:
        # Latents add up over the blocks, so they keep the weights' precision whatever the products use.
        return self.norm(self.function(features).to(features))


class Block(nn.Module):
    """`m = g([v_receiver, v_sender, e])`, `v += f([sum of m at the receiver, v])`, `e += m`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        latent = architecture.latent_size
        self.edge_function = updater(architecture, 3 * latent, latent)
        self.edge_norm = nn.LayerNorm(latent)
        self.node_function = updater(architecture, 2 * latent, latent)
        self.node_norm = nn.LayerNorm(latent)
        self.doubled = architecture.edge_update == "doubled"

    def forward(
        self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor], runner: Any = None
    ) -> Tensor:
        """Returns the new node latents, and replaces each piece in the list `edges`.

        A `runner` takes this block and those four arguments, and does the work in its own way: compiled, checkpointed,
        or among several ranks. It is a `Runner`, for which TorchScript has no type but `Any`.
        """
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
            if runner is not None:
                return runner(self, nodes, edges, senders, receivers)
        return self.update(nodes, edges, senders, receivers)

    def update(self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]) -> Tensor:
        """The work of `forward`. Without gradients, the edges are updated in place."""
        if not torch.jit.is_scripting():
            updated = self._fused_update(nodes, edges, senders, receivers)
            if updated is not None:
                return updated
        aggregated = self._update_edges(nodes, edges, senders, receivers)
        if len(edges) <= 8:
            return self._update_nodes(nodes, aggregated)
        node_parts = nodes.chunk(len(edges) // 4)
        aggregated_parts = aggregated.chunk(len(edges) // 4)
        return torch.cat([self._update_nodes(node_parts[k], aggregated_parts[k]) for k in range(len(node_parts))])

    def _fused_update(
        self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]
    ) -> Tensor | None:
        """`update` by the CPU's kernels, or None if they do not cover it."""
        edge_function = None if self.doubled else fused_network(self.edge_function, self.edge_norm, nodes)
        node_function = edge_function and fused_network(self.node_function, self.node_norm, nodes)
        if edge_function is None or node_function is None:
            return None
        aggregated = edge_function.on_edges(self._update_edges, nodes, edges, senders, receivers)
        return node_function.on_rows(self._update_nodes, nodes, aggregated)

    def _update_edges(
        self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]
    ) -> Tensor:
        """Returns the sum of the messages at each receiver."""
        projected = self.edge_function.project_nodes(nodes)
        aggregated = torch.zeros_like(nodes)
        for piece in range(len(edges)):
            messages = self.edge_function.edge_messages(projected, receivers[piece], senders[piece], edges[piece])
            messages = self.edge_norm(messages.to(nodes))
            aggregated.index_add_(0, receivers[piece], messages)
            change = edges[piece] if self.doubled else messages
            edges[piece] = edges[piece] + change if torch.is_grad_enabled() else edges[piece].add_(change)
        return aggregated

    def _update_nodes(self, nodes: Tensor, aggregated: Tensor) -> Tensor:
        return nodes + self.node_norm(self.node_function(torch.cat([aggregated, nodes], dim=1)).to(nodes))


Runner = Callable[[Block, Tensor, list[Tensor], list[Tensor], list[Tensor]], Tensor]


def pure_update(
    block: Block, nodes: Tensor, edges: Tensor, senders: Tensor, receivers: Tensor
) -> tuple[Tensor, Tensor]:
    """A block on edges in one piece, as a function that changes no argument and so can be compiled or checkpointed."""
    pieces = [edges]
    return block.update(nodes, pieces, [senders], [receivers]), pieces[0]


compiled_update = compiled(pure_update, 0)
"""One compilation serves all blocks."""


def training_runner(device: torch.device, checkpointed: bool) -> Runner:
    """Compiled on a GPU only: on a CPU, compiling takes longer than short runs do, and gains little."""
    update = compiled_update if device.type == "cuda" else pure_update

    def run(block: Block, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]) -> Tensor:
        arguments = block, nodes, edges[0], senders[0], receivers[0]
        if checkpointed:
            may_be_random = isinstance(block.edge_function, PlainNetwork)  # as with dropout
            nodes, edges[0] = checkpoint(update, *arguments, use_reentrant=False, preserve_rng_state=may_be_random)
        else:
            nodes, edges[0] = update(*arguments)
        return nodes

    return run


def cluster_masses(masses: Tensor | None, graph: CoarseGraph) -> Tensor:
    """[clusters, 1]. Without `masses`, each particle weighs 1."""
    return graph.sizes if masses is None else cluster_sum(masses, graph)


class Decoder(nn.Module):
    """Normalised acceleration from the node latents; or from pair forces, which conserve momentum off the walls."""

    def __init__(self, architecture: Architecture, dim: int) -> None:
        super().__init__()
        latent = architecture.latent_size
        self.function = updater(architecture, latent, dim)
        self.pair_function = updater(architecture, latent, dim) if architecture.pair_forces else None

    def forward(self, latents: Latents, coarse: CoarseGraph | None, masses: Tensor | None) -> Tensor:
        nodes, edges, senders, receivers, near_wall = latents
        output = self.function.on_rows(nodes).to(nodes)
        if self.pair_function is not None:
            if coarse is None:
                output = output * near_wall
            else:  # within a cluster that touches no wall, the particles' own forces cancel
                free = cluster_sum(near_wall.to(output), coarse) == 0
                momentum = cluster_sum(output if masses is None else output * masses, coarse)
                output = output - (momentum * free / cluster_masses(masses, coarse)).index_select(0, coarse.cluster)
            for piece in range(len(edges)):
                forces = self.pair_function.on_rows(edges[piece]).to(nodes)
                output = add_pair_forces(output, forces, senders[piece], receivers[piece], masses)
        return output


class FieldDecoder(nn.Module):
    """A standardised predicted field from the node latents."""

    def __init__(self, architecture: Architecture, field: Field) -> None:
        super().__init__()
        self.name = field.name
        self.function = updater(architecture, architecture.latent_size, field.width)

    def forward(self, nodes: Tensor) -> Tensor:
        return self.function.on_rows(nodes).to(nodes)
