"""Message passing down the levels of the grid, and up again."""

import torch
from torch import Tensor, nn

from gns_kan.graph.grid import Grid
from gns_kan.model.settings import Architecture
from gns_kan.model.updaters import activation_and_later_layers
from gns_kan.nn.grid_layers import GridLayer


def grid_layer(architecture: Architecture, n_in: int, n_hidden: int, n_out: int) -> GridLayer:
    """With the architecture's kind of updater."""
    plain = architecture.updater_name == "mlp" and architecture.mlp_hidden_layers == 1
    if plain and architecture.activation == "silu":  # which the layer has built in, and computes in one pass
        return GridLayer(n_in, n_hidden, n_out)
    return GridLayer(n_in, n_hidden, n_out, activation_and_later_layers(architecture, n_hidden, n_out))


class Level(nn.Module):
    """One level and all those above it. Nodes hear from their neighbours, then from the coarser levels, then again."""

    def __init__(self, architecture: Architecture, dim: int, level: int, n_in: int) -> None:
        super().__init__()
        coarse_width = architecture.coarse_latent_size or 2 * architecture.latent_size
        width = coarse_width if level else architecture.latent_size
        stencil = 1 + 2 * dim
        self.level = level
        self.enter = grid_layer(architecture, n_in * (2**dim if level else stencil), width, width)
        self.before = grid_layer(architecture, stencil * width, width, width)
        self.coarser = None
        self.lift = None
        if level + 1 < architecture.levels:
            self.coarser = Level(architecture, dim, level + 1, width)
            self.lift = nn.Linear(coarse_width, 2**dim * width, bias=False)
        self.after = grid_layer(architecture, stencil * width, width, width)

    def forward(self, inputs: Tensor, grid: Grid) -> Tensor:
        """[nodes, width], from the finest nodes' features or from the latents of the level below."""
        neighbours = grid.neighbours[self.level]
        latents = self.enter(inputs, grid.children[self.level - 1] if self.level else neighbours)
        latents = self.before(latents, neighbours, True)
        if self.coarser is not None:
            for_children = torch.mm(self.coarser(latents, grid), self.lift.weight.t())  # type: ignore[union-attr]
            latents = latents + for_children.view(-1, latents.shape[1]).index_select(0, grid.places[self.level])
        return self.after(latents, neighbours, True)
