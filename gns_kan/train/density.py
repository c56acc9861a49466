"""The error of a deposit's density.

Where the flow is chaotic, the least error in position is had by putting all particles in the middle of where they
might be. This error is least for any arrangement that fills the same space as the truth.
"""

import torch
from torch import Tensor

from gns_kan.data.state import State
from gns_kan.graph.grid import build_grid
from gns_kan.model.grid_graph.features import GridFeatures
from gns_kan.nn.grid_layers import LANES, to_nodes


def density_errors(features: GridFeatures, state: State, truth: Tensor, bounds: Tensor, weights: Tensor) -> Tensor:
    """[particles], which add up, for each scene, to the square difference in the number of particles at each node.

    It is in units of a full node, so a particle that is out of place among many others adds about 1 / 2^dim.
    `truth` is [particles, dim], and `weights` [particles] are 1 for the particles that count, and else 0.
    """
    points = torch.cat([state["positions"][:, -1].t(), truth.t()], dim=1)
    shift = state["grid_shift"].t().repeat(1, 2) if "grid_shift" in state else None
    cells, fractions, sizes = features.placement(points, bounds, shift)
    grid = build_grid(cells, sizes, 1, state["batch"].repeat(2) if "batch" in state else None)
    signs = fractions.new_zeros(LANES, points.shape[1])  # as wide as the kernel needs
    signs[0] = torch.cat([weights, -weights])
    excess = to_nodes(signs, fractions, grid.corners, len(grid.roots))[:, 0]
    # Each node's error is booked to any one particle that touches it, and so to its scene.
    count = len(truth)
    particles = torch.arange(count, device=truth.device).repeat(2)[:, None].expand_as(grid.corners)
    owners = particles.new_empty(len(excess)).scatter_(0, grid.corners.flatten().long(), particles.flatten())
    return excess.new_zeros(count).index_add(0, owners, excess.square()) / grid.corners.shape[1]
