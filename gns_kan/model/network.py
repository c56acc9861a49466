"""Encode, process, decode. Edges come in pieces, so that only their latents are ever held for all of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gns_kan.graph.coarse import CoarseGraph, cluster_sum
from gns_kan.model.settings import Architecture
from gns_kan.nn import KAN, MLP


class Latents(NamedTuple):
    """An encoded graph."""

    nodes: Tensor
    edges: list[Tensor]
    senders: list[Tensor]
    receivers: list[Tensor]
    near_wall: Tensor


def updater(architecture: Architecture, n_in: int, n_out: int) -> KAN | MLP:
    """One of the network's learned functions."""
    if architecture.use_kan:
        hidden = [architecture.kan_hidden_dim or 2 * n_in + 1] * architecture.kan_hidden_layers
        reach = architecture.grid_range
        network = KAN([n_in, *hidden, n_out], architecture.grid_size, architecture.spline_order, (-reach, reach))
        for name, parameter in network.named_parameters():
            if architecture.unit_spline_scalers and name.endswith("spline_scaler"):
                nn.init.ones_(parameter)
        return network
    hidden = [architecture.mlp_hidden_dim] * architecture.mlp_hidden_layers
    return MLP([n_in, *hidden, n_out], architecture.activation)


class Encoder(nn.Module):
    def __init__(self, architecture: Architecture, n_in: int) -> None:
        super().__init__()
        self.function = updater(architecture, n_in, architecture.latent_size)
        self.norm = nn.LayerNorm(architecture.latent_size)

    def forward(self, features: Tensor) -> Tensor:
        # Latents add up over the blocks, so they keep the weights' precision whatever the products use.
        return self.norm(self.function(features.to(self.norm.weight)).to(self.norm.weight))


class Block(nn.Module):
    """`m = g([v_receiver, v_sender, e])`, `v += f([sum of m at the receiver, v])`, `e += m`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        latent = architecture.latent_size
        self.edge_function, self.edge_norm = updater(architecture, 3 * latent, latent), nn.LayerNorm(latent)
        self.node_function, self.node_norm = updater(architecture, 2 * latent, latent), nn.LayerNorm(latent)
        self.doubled = architecture.edge_update == "doubled"
        self.runner: Any = None  # see `run_through`

    def forward(self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]) -> Tensor:
        """Returns the new node latents, and updates each piece in `edges`: without gradients, in place."""
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
            if self.runner is not None:
                nodes, edges[0] = self.runner(self, nodes, edges[0], senders[0], receivers[0])
                return nodes
        return self.step(nodes, edges, senders, receivers)

    def step(self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]) -> Tensor:
        projected = self.edge_function.project_nodes(nodes)
        aggregated = torch.zeros_like(nodes)
        for piece in range(len(edges)):
            messages = self.edge_function.edge_messages(projected, receivers[piece], senders[piece], edges[piece])
            messages = self.edge_norm(messages.to(nodes))
            aggregated.index_add_(0, receivers[piece], messages)
            change = edges[piece] if self.doubled else messages
            edges[piece] = edges[piece] + change if torch.is_grad_enabled() else edges[piece].add_(change)
        if len(edges) <= 8:
            return self._update_nodes(nodes, aggregated)
        parts, received = nodes.chunk(len(edges) // 4), aggregated.chunk(len(edges) // 4)
        return torch.cat([self._update_nodes(parts[k], received[k]) for k in range(len(parts))])

    def _update_nodes(self, nodes: Tensor, aggregated: Tensor) -> Tensor:
        return nodes + self.node_norm(self.node_function(torch.cat([aggregated, nodes], dim=1)).to(nodes))


def whole_step(block: Block, nodes: Tensor, edges: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Tensor, Tensor]:
    """A block on edges in one piece, as a function of tensors that can be compiled or checkpointed."""
    pieces = [edges]
    return block.step(nodes, pieces, [senders], [receivers]), pieces[0]


@contextmanager
def run_through(blocks: Sequence[Block], runner: Any) -> Iterator[None]:
    """Have the blocks call `runner`, a wrapping of `whole_step`."""
    try:
        for block in blocks:
            block.runner = runner
        yield
    finally:
        for block in blocks:
            block.runner = None


def exchange(
    totals: Tensor, forces: Tensor, senders: Tensor, receivers: Tensor, masses: Tensor | None = None
) -> Tensor:
    """Add each edge's force to its receiver, and take it from its sender.

    With `masses` [nodes, 1], each of the two gets a share in proportion to the other's mass, which conserves momentum.
    """
    forces = 0.2 * forces  # about 20 of them add up at a node
    if masses is None:
        return totals.index_add_(0, receivers, forces).index_add_(0, senders, -forces)
    sender_mass = masses.index_select(0, senders)
    share = 2 * sender_mass / (sender_mass + masses.index_select(0, receivers))
    return totals.index_add_(0, receivers, forces * share).index_add_(0, senders, forces * (share - 2))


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
        output = self.function(nodes).to(nodes)
        if self.pair_function is not None:
            if coarse is None:
                output = output * near_wall
            else:  # within a cluster that touches no wall, the particles' own forces cancel
                free = cluster_sum(near_wall.to(output), coarse) == 0
                momentum = cluster_sum(output if masses is None else output * masses, coarse)
                output = output - (momentum * free / cluster_masses(masses, coarse)).index_select(0, coarse.cluster)
            for piece in range(len(edges)):
                forces = self.pair_function(edges[piece]).to(nodes)
                output = exchange(output, forces, senders[piece], receivers[piece], masses)
        return output
