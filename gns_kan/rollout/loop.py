"""The one rollout loop."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gns_kan.data.trajectory import KINEMATIC
from gns_kan.model.simulator import Simulator
from gns_kan.nn import frozen
from gns_kan.runtime.errors import InputError


def rollout_frames(
    simulator: Simulator,
    positions: Any,
    particle_types: Any,
    steps: int,
    material: Any = None,
    bounds: Any = None,
    prescribed: Any = None,
    batch: Any = None,
) -> Iterator[Tensor]:
    """Yield the positions [particles, dim] after each step, on the simulator's device and without gradients.

    Arguments may be tensors or arrays, and are those of `Simulator.forward`, with one more: `prescribed`
    [steps, particles, dim] gives the path of the kinematic particles, which otherwise keep their velocity.
    """
    device = simulator.embedding.weight.device
    history, types = torch.as_tensor(positions, device=device), torch.as_tensor(particle_types, device=device)
    material, batch = (None if each is None else torch.as_tensor(each, device=device) for each in (material, batch))
    if prescribed is not None:
        prescribed, expected = torch.as_tensor(prescribed), [steps, len(history), simulator.dim]
        if list(prescribed[:steps].shape) != expected:
            raise InputError(f"prescribed has shape {list(prescribed.shape)}, expected {expected}")
    packed: dict[Any, Tensor] = {}
    for step in range(steps):
        with torch.no_grad(), frozen(simulator, packed):  # left at each yield, where the caller's code runs
            following = simulator(history, types, material, bounds, batch)
            if prescribed is not None:
                following = torch.where((types == KINEMATIC)[:, None], prescribed[step].to(following), following)
            history = torch.cat([history[:, 1:], following[:, None]], dim=1)
        if not following.isfinite().all():
            raise InputError(f"the rollout is no longer finite at step {step + 1}")
        yield following


def rollout(
    simulator: Simulator,
    positions: Any,
    particle_types: Any,
    steps: int,
    material: Any = None,
    bounds: Any = None,
    prescribed: Any = None,
    batch: Any = None,
) -> Tensor:
    """All frames of `rollout_frames`, as [steps, particles, dim]."""
    if steps < 1:
        raise InputError(f"steps must be 1 or more, got {steps}")
    return torch.stack(
        list(rollout_frames(simulator, positions, particle_types, steps, material, bounds, prescribed, batch))
    )
