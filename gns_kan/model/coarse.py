"""The coarse level. Pressure crosses a body within a frame, much further than a few blocks on particles reach."""

import torch
from torch import Tensor, nn

from gns_kan.graph.coarse import CoarseGraph, cluster_sum
from gns_kan.model.network import Block, Encoder, cluster_masses, exchange, updater
from gns_kan.model.settings import Architecture


class CoarseLevel(nn.Module):
    """Pools the particles' latents into clusters, passes messages among those, and hands the result back."""

    def __init__(self, architecture: Architecture, dim: int, edge_width: int) -> None:
        super().__init__()
        latent = architecture.latent_size
        self.usual_size = float(2 ** (dim + 2))
        self.down, self.up = Encoder(architecture, latent + 2 * dim), Encoder(architecture, latent + 2 * dim)
        self.edge_encoder = Encoder(architecture, edge_width + 1)
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.coarse_blocks))
        self.pair_function = updater(architecture, latent, dim) if architecture.pair_forces else None

    def forward(
        self, nodes: Tensor, graph: CoarseGraph, places: Tensor, links: Tensor, masses: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The new node latents, and with pair forces what those between clusters add to each particle's output.

        `places` [particles, 2 dim] and `links` [edges, edge_width] come from `Features.coarse`.
        """
        places = places.to(nodes)
        sizes = cluster_masses(masses, graph).to(nodes)
        senders, receivers = graph.edges[0], graph.edges[1]
        sent, received = sizes.index_select(0, senders), sizes.index_select(0, receivers)
        clusters = cluster_sum(self.down(torch.cat([nodes, places], dim=1)), graph) / self.usual_size
        edges = [self.edge_encoder(torch.cat([links.to(nodes), sent / self.usual_size], dim=1))]
        for block in self.blocks:
            clusters = block(clusters, edges, [senders], [receivers])
        nodes = nodes + self.up(torch.cat([clusters.index_select(0, graph.cluster), places], dim=1))
        if self.pair_function is None:
            return nodes, None
        # In proportion to the smaller cluster, so that a lone grain is not flung.
        forces = self.pair_function(edges[0]).to(nodes) * torch.minimum(sent, received)
        total = exchange(forces.new_zeros([sizes.shape[0], forces.shape[1]]), forces, senders, receivers)
        return nodes, (total / sizes).index_select(0, graph.cluster)
