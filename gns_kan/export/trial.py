"""Scenes on which an export is traced and checked."""

from typing import Any

import torch
from torch import Tensor

from gns_kan.data.trajectory import INITIAL_FRAMES
from gns_kan.model.simulator import Simulator


def trial_scene(simulator: Simulator, count: int) -> tuple[Tensor, ...]:
    """The simulator's first four arguments: a cloud in the lower corner, with some ten neighbours to a particle."""
    features, dim, device = simulator.features, simulator.dim, simulator.embedding.weight.device
    random: dict[str, Any] = {"generator": torch.Generator().manual_seed(count), "dtype": torch.float64}
    bounds, side = features.bounds.cpu().clone(), features.radius * (count / 3) ** (1 / dim)
    corner = features.corner.cpu()
    bounds[:, 1] = torch.maximum(bounds[:, 1], corner + side)
    moves = torch.randn(count, INITIAL_FRAMES, dim, **random) * features.acceleration_std.cpu()
    positions = corner + torch.rand(count, 1, dim, **random) * side + moves.cumsum(1)
    known, extent = torch.tensor(simulator.calibration.particle_types), simulator.calibration.extent
    types = known[torch.arange(count) % len(known)]
    material = torch.rand(count, simulator.material_features, **random)
    if extent and extent.material:
        material = material * torch.tensor(extent.material).diff().T + torch.tensor(extent.material)[:, 0]
    if simulator.calibration.material_statistics:
        material[types == simulator.kinematic_type] = features.material_mean[1].cpu()
    return tuple(each.to(device) for each in (positions, types, material, bounds))
