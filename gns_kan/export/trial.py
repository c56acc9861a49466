"""Scenes on which an export is traced and checked."""

from typing import Any

import torch
from torch import Tensor

from gns_kan.data.state import State, new_state
from gns_kan.data.trajectory import INITIAL_FRAMES
from gns_kan.export.description import own_fields
from gns_kan.model.simulator import Simulator


def trial_scene(simulator: Simulator, count: int) -> tuple[State, Tensor]:
    """A state and its bounds: a cloud in the lower corner, with some ten neighbours to a particle."""
    features = simulator.features
    calibration = simulator.calibration
    dim = simulator.dim
    random: dict[str, Any] = {"generator": torch.Generator().manual_seed(count), "dtype": torch.float64}
    side = features.radius * (count / 3) ** (1 / dim)
    corner = features.corner.cpu()
    bounds = features.bounds.cpu().clone()
    bounds[:, 1] = torch.maximum(bounds[:, 1], corner + side)
    moves = torch.randn(count, INITIAL_FRAMES, dim, **random) * features.acceleration_std.cpu()
    positions = corner + torch.rand(count, 1, dim, **random) * side + moves.cumsum(1)
    known = torch.tensor(calibration.particle_types)
    types = known[torch.arange(count) % len(known)]
    material = torch.rand(count, simulator.material_features, **random)
    if calibration.extent and calibration.extent.material:
        ranges = torch.tensor(calibration.extent.material)
        material = material * ranges.diff().T + ranges[:, 0]
    if calibration.material_statistics:
        material[types == simulator.kinematic_type] = features.material_mean[1].cpu()
    state = new_state(simulator.device, positions, types, material)
    for field in own_fields(simulator):
        state[field.name] = torch.rand(count, field.width, **random).to(simulator.device, torch.float32)
    return simulator.step_inputs(state), bounds.to(simulator.device)
