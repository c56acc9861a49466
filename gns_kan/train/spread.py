"""The error of how far grains have spread, whichever of them went where."""

import torch
from torch import Tensor

from gns_kan.data.state import State
from gns_kan.model.features import Features


def spread_errors(features: Features, state: State, truth: Tensor) -> Tensor:
    """[particles], which add up, for each scene, to the square errors of its sorted coordinates.

    They are in square radii, and summed over the axes that are not periodic. No one can tell which few grains will roll
    furthest, so the least error in position is had if none does. This error is least if as many go as far.
    `truth` is [particles, dim].
    """
    batch = state.get("batch", torch.zeros_like(state["particle_types"]))

    def sorted_in_scenes(points: Tensor) -> Tensor:
        values, order = points.t().sort(dim=1)
        return values.gather(1, batch[order].argsort(dim=1, stable=True))

    offsets = (sorted_in_scenes(state["positions"][:, -1]) - sorted_in_scenes(truth)) / features.radius
    return offsets.square().masked_fill(features.periodic[:, None], 0).sum(dim=0)
