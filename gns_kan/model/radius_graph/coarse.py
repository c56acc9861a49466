"""The coarse level. Pressure crosses a body within a frame, much further than a few blocks on particles reach."""

from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.graph.coarse import CoarseGraph, cluster_sum
from gns_kan.model.radius_graph.layers import Block, Encoder, cluster_masses
from gns_kan.model.radius_graph.pair_forces import add_pair_forces
from gns_kan.model.settings import Architecture
from gns_kan.model.updaters import updater


class CoarseLevel(nn.Module):
    """Pools the particles' latents into clusters, passes messages among those, and hands the result back."""

    def __init__(self, architecture: Architecture, dim: int, edge_width: int) -> None:
        super().__init__()
        latent = architecture.latent_size
        self.usual_size = float(2 ** (dim + 2))
        self.down = Encoder(architecture, latent + 2 * dim)
        self.up = Encoder(architecture, latent + 2 * dim)
        self.edge_encoder = Encoder(architecture, edge_width + 1)
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.coarse_blocks))
        self.pair_function = updater(architecture, latent, dim) if architecture.pair_forces else None

    def forward(
        self,
        nodes: Tensor,
        graph: CoarseGraph,
        cluster_offsets: Tensor,
        coarse_edge_features: Tensor,
        masses: Tensor | None,
        runner: Any = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The new node latents; and with pair forces, the acceleration that those between clusters give each particle.

        `cluster_offsets` [particles, 2 dim] and `coarse_edge_features` [edges, edge_width] come from
        `GraphFeatures.clusters`. See `Block.forward` for `runner`.
        """
        cluster_offsets = cluster_offsets.to(nodes)
        sizes = cluster_masses(masses, graph).to(nodes)
        senders = graph.edges[0]
        receivers = graph.edges[1]
        sender_sizes = sizes.index_select(0, senders)
        receiver_sizes = sizes.index_select(0, receivers)
        clusters = cluster_sum(self.down(torch.cat([nodes, cluster_offsets], dim=1)), graph) / self.usual_size
        edges = [self.edge_encoder(torch.cat([coarse_edge_features.to(nodes), sender_sizes / self.usual_size], dim=1))]
        for block in self.blocks:
            clusters = block(clusters, edges, [senders], [receivers], runner)
        nodes = nodes + self.up(torch.cat([clusters.index_select(0, graph.cluster), cluster_offsets], dim=1))
        if self.pair_function is None:
            return nodes, None
        # In proportion to the smaller cluster, so that a lone grain is not flung.
        forces = self.pair_function.on_rows(edges[0]).to(nodes) * torch.minimum(sender_sizes, receiver_sizes)
        total = add_pair_forces(forces.new_zeros([sizes.shape[0], forces.shape[1]]), forces, senders, receivers)
        return nodes, (total / sizes).index_select(0, graph.cluster)
