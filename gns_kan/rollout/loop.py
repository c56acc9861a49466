"""The one rollout loop."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.nn import frozen
from gns_kan.rollout.watch import Watch, warn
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
        shape, expected = list(np.shape(prescribed)), [steps, len(history), simulator.dim]
        if shape[1:] != expected[1:] or shape[0] < steps:
            raise InputError(f"prescribed has shape {shape}, expected {expected}")
    packed: dict[Any, Tensor] = {}
    for step in range(steps):
        with torch.no_grad(), frozen(simulator, packed):  # left at each yield, where the caller's code runs
            following = simulator(history, types, material, bounds, batch)
            if prescribed is not None:
                path = torch.as_tensor(prescribed[step]).to(following)
                following = torch.where((types == KINEMATIC)[:, None], path, following)
            history = torch.cat([history[:, 1:], following[:, None]], dim=1)
        if not following.isfinite().all():
            raise InputError(f"the rollout is no longer finite at frame {history.shape[1] + step}")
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
    """All frames of `rollout_frames`, as [steps, particles, dim]. Logs a warning if they look wrong."""
    if steps < 1:
        raise InputError(f"steps must be 1 or more, got {steps}")
    frames = torch.stack(
        list(rollout_frames(simulator, positions, particle_types, steps, material, bounds, prescribed, batch))
    )
    start = Trajectory.checked("the scene", _array(positions).swapaxes(0, 1), _array(particle_types), _array(material))
    metadata = simulator.calibration.metadata
    metadata = metadata if bounds is None else replace(metadata, bounds=_array(bounds).tolist())
    watch = Watch(frames.cpu().numpy(), start, metadata, simulator.calibration)
    deque(watch, maxlen=0)
    warn(start.name, watch.notes().warnings)
    return frames


def _array(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy()
    return None if value is None else np.asarray(value)
