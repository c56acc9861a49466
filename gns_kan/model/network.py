"""Encode, process, decode. Edges come in pieces, so that only their latents are ever held for all of them."""

import torch
from torch import Tensor, nn

from gns_kan.model.settings import Architecture
from gns_kan.nn import KAN, MLP


def updater(architecture: Architecture, n_in: int, n_out: int) -> KAN | MLP:
    """One of the network's learned functions."""
    if architecture.use_kan:
        hidden = [architecture.kan_hidden_dim or 2 * n_in + 1] * architecture.kan_hidden_layers
        return KAN([n_in, *hidden, n_out], architecture.grid_size, architecture.spline_order)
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

    def forward(self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]) -> Tensor:
        """Returns the new node latents, and updates each piece in `edges`: without gradients, in place."""
        projected = self.edge_function.project_table(nodes)
        inbox = torch.zeros_like(nodes)
        for piece in range(len(edges)):
            messages = self.edge_function.on_pairs(projected, receivers[piece], senders[piece], edges[piece])
            messages = self.edge_norm(messages.to(nodes))
            inbox.index_add_(0, receivers[piece], messages)
            change = edges[piece] if self.doubled else messages
            edges[piece] = edges[piece] + change if torch.is_grad_enabled() else edges[piece].add_(change)
        if len(edges) <= 8:
            return self._update_nodes(nodes, inbox)
        parts, received = nodes.chunk(len(edges) // 4), inbox.chunk(len(edges) // 4)
        return torch.cat([self._update_nodes(parts[k], received[k]) for k in range(len(parts))])

    def _update_nodes(self, nodes: Tensor, inbox: Tensor) -> Tensor:
        return nodes + self.node_norm(self.node_function(torch.cat([inbox, nodes], dim=1)).to(nodes))


class Decoder(nn.Module):
    """Normalised acceleration from the node latents; or from pair forces, which conserve momentum off the walls."""

    def __init__(self, architecture: Architecture, dim: int) -> None:
        super().__init__()
        latent = architecture.latent_size
        self.function = updater(architecture, latent, dim)
        self.pair_function = updater(architecture, latent, dim) if architecture.pair_forces else None

    def forward(
        self, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor], near_wall: Tensor
    ) -> Tensor:
        output = self.function(nodes).to(nodes)
        if self.pair_function is not None:
            output = output * near_wall
            for piece in range(len(edges)):
                force = 0.2 * self.pair_function(edges[piece]).to(nodes)  # about 20 of them add up at a node
                output = output.index_add_(0, receivers[piece], force).index_add_(0, senders[piece], -force)
        return output
