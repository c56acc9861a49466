"""What the grid graph's loss adds to the distance from the truth: the errors of its density, gates and forces."""

import torch
from torch import Tensor

from gns_kan.data.state import Frames, State
from gns_kan.data.stress import STRESS
from gns_kan.graph.grid import build_grid
from gns_kan.graph.radius import nearest_image
from gns_kan.model.grid_graph.features import GridFeatures
from gns_kan.model.solid_boundary import SolidBoundary
from gns_kan.nn.grid_layers import LANES, to_nodes
from gns_kan.rollout.loop import Block

OPENING = 0.2
"""The weight of a gate that is closed where the truth moves. With more, marginal slopes creep."""
CREEP = 0.05
"""In radii a step. A slower motion may be taken for rest."""
CLOSING = 0.5
"""The weight of motion where all must rest. It goes with the length, so that the slowest creep is stopped too."""
REST_FLOOR = 1e-5
"""In radii. Under it, that length is a square again."""
FORCE_WEIGHT = 0.4
"""Of the forces on solids, beside the stress that gives them."""
FORCE_KNEE = 0.1
"""A relative error of a force counts as a square below this, so that the noise of impacts averages out."""


def force_errors(solids: SolidBoundary, unrolled: list[Block], truth: Frames) -> Tensor:
    """The relative error of the force that the predicted stress exerts on each solid, summed over the solids."""
    frames = [
        frame for block in unrolled for frame in zip(block.frames["positions"], block.frames[STRESS], strict=True)
    ]
    state = unrolled[-1].state
    forces = torch.stack([solids.forces(state, *frame, time) for time, frame in enumerate(frames, 1)])
    squares = (forces - truth["forces"][1:]).square().sum(dim=2) / truth["force_scales"].square()
    return FORCE_WEIGHT * ((squares + FORCE_KNEE**2).sqrt() - FORCE_KNEE).mean(dim=0).sum()


def false_rest(features: GridFeatures, closure: Tensor, truth: Tensor) -> Tensor:
    """[particles]: how far each gate is past closing, times the true speed that it would stop.

    `closure` is [steps, particles, 2], and the true positions are [1 + frames, particles, dim].
    """
    stride = (len(truth) - 1) // len(closure)
    ends = truth[stride::stride]
    moves = torch.stack([ends - truth[:-1:stride], ends - truth[stride - 1 :: stride]])
    moves = nearest_image(moves, features.box(features.bounds.to(truth)))
    speeds = (moves.square() @ moves.new_ones(moves.shape[-1])).sqrt() / features.radius
    speeds[1] *= stride
    return OPENING * (closure.permute(2, 0, 1) * (speeds - CREEP).clamp(0, 1)).mean(dim=(0, 1))


def false_motion(square_distances: Tensor, held: Tensor) -> Tensor:
    """[particles], from their distances [steps, particles] in square radii, for those that are `held` at rest."""
    return CLOSING * (square_distances + REST_FLOOR**2).sqrt().mean(dim=0) * held


def density_errors(features: GridFeatures, state: State, truth: Tensor, bounds: Tensor, weights: Tensor) -> Tensor:
    """[particles], which add up, for each scene, to the square difference in the number of particles at each node.

    Where the flow is chaotic, the least error in position is had by putting all particles in the middle of where they
    might be. This error is least for any arrangement that fills the same space as the truth.
    It is in units of a full node, so a particle that is out of place among many others adds about 1 / 2^dim.
    `truth` is [particles, dim], and `weights` [particles] are 1 for the particles that count, and else 0.
    """
    points = torch.cat([state["positions"][:, -1].t(), truth.t()], dim=1)
    shift = state["grid_shift"].t().repeat(1, 2) if "grid_shift" in state else None
    cells, fractions, sizes = features.placement(points, bounds, shift)
    grid = build_grid(cells, sizes, 1, state["batch"].repeat(2) if "batch" in state else None)
    signs = fractions.new_zeros(LANES, points.shape[1])  # as wide as the kernel needs
    signs[0] = torch.cat([weights, -weights])
    excess = to_nodes(signs, fractions, grid.corners, len(grid.neighbours[0]))[:, 0]
    # Each node's error is booked to any one particle that touches it, and so to its scene.
    count = len(truth)
    particles = torch.arange(count, device=truth.device).repeat(2)[:, None].expand_as(grid.corners)
    owners = particles.new_empty(len(excess)).scatter_(0, grid.corners.flatten().long(), particles.flatten())
    return excess.new_zeros(count).index_add(0, owners, excess.square()) / grid.corners.shape[1]
