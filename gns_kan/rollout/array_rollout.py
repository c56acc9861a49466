"""Rollouts from a user's own arrays, which are checked against the model first."""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.metadata import Metadata
from gns_kan.data.state import Array, Frames, State, as_array, new_state, rows
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.model.matching import check_state
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.copying import collected, contiguous
from gns_kan.rollout.loop import blocks, check_steps, following_path
from gns_kan.rollout.monitor import review, warn
from gns_kan.rollout.steps import needs_gradients, step_for
from gns_kan.runtime.errors import InputError

Material = Array | Mapping[str, Any] | None
MOST_CHECKED_SCENES = 100


def rollout_frames(
    simulator: Simulator,
    positions: Array,
    particle_types: Array,
    steps: int,
    material: Material = None,
    bounds: Array | None = None,
    prescribed: Array | None = None,
    batch: Array | None = None,
    *,
    checkpoint: bool = True,
) -> Iterator[Tensor]:
    """Yield the positions [particles, dim] at each of the next `steps` frames, on the simulator's device.

    Arguments may be tensors or arrays, and are those of `Simulator.forward`, with one more: `prescribed`
    [steps, particles, dim] gives the path of the kinematic particles, which otherwise keep their velocity.
    `material` may also map the name of each of the model's features to one value, or to one for each particle.

    The frames have gradients if `positions`, `material` or `prescribed` asks for them. With `checkpoint`, only
    the state is kept for the backward pass, which computes each step again.
    """
    state = _checked_start(simulator, positions, particle_types, material, bounds, batch)
    stepped = _blocks(simulator, state, steps, bounds, prescribed, checkpoint)
    return (frame for frames in stepped for frame in contiguous(frames["positions"]))


def rollout(
    simulator: Simulator,
    positions: Array,
    particle_types: Array,
    steps: int,
    material: Material = None,
    bounds: Array | None = None,
    prescribed: Array | None = None,
    batch: Array | None = None,
    *,
    checkpoint: bool = True,
) -> Tensor:
    """All frames of `rollout_frames`, as [steps, particles, dim]. Logs a warning if they look wrong."""
    arguments = positions, particle_types, steps, material, bounds, prescribed, batch
    return rollout_fields(simulator, *arguments, checkpoint=checkpoint)["positions"]


def rollout_fields(
    simulator: Simulator,
    positions: Array,
    particle_types: Array,
    steps: int,
    material: Material = None,
    bounds: Array | None = None,
    prescribed: Array | None = None,
    batch: Array | None = None,
    *,
    checkpoint: bool = True,
) -> dict[str, Tensor]:
    """`rollout`, with the predicted fields: `positions` and each field by its name, as [steps, particles, width]."""
    check_steps(steps, len(positions), simulator.dim)
    state = _checked_start(simulator, positions, particle_types, material, bounds, batch)
    start = _as_trajectory(state)
    stepped = _blocks(simulator, state, steps, bounds, prescribed, checkpoint)
    fields = collected(stepped, steps, needs_gradients([*state.values(), prescribed]))
    found = review([as_array(fields["positions"])], start, _metadata_within(simulator, bounds), simulator.calibration)
    warn(start.name, found.warnings)
    return fields


def _blocks(
    simulator: Simulator, state: State, steps: int, bounds: Array | None, prescribed: Array | None, checkpoint: bool
) -> Iterator[Frames]:
    update = None
    if prescribed is not None:
        shape = list(np.shape(prescribed))
        expected = [steps, len(state["positions"]), simulator.dim]
        if shape[1:] != expected[1:] or shape[0] < steps:
            raise InputError(f"prescribed has shape {shape}, expected {expected}")
        _check_path(prescribed[:steps], state)
        update = following_path(prescribed)
    step = step_for(simulator, needs_gradients([*state.values(), prescribed]), checkpoint)
    return map(attrgetter("frames"), blocks(simulator, step, state, steps, bounds, update))  # keeps no block alive


def _check_path(prescribed: Array, state: State) -> None:
    kinematic = np.flatnonzero(as_array(state["particle_types"]) == KINEMATIC)
    path = prescribed if isinstance(prescribed, Tensor) else np.asarray(prescribed)
    finite = np.isfinite(as_array(path[:, kinematic])).all(axis=(1, 2))
    if not finite.all():
        raise InputError(f"prescribed[{finite.argmin()}] is not finite for a kinematic particle")


def _checked_start(
    simulator: Simulator, positions: Array, types: Array, material: Material, bounds: Array | None, batch: Array | None
) -> State:
    if isinstance(material, Mapping):
        material = _material_columns(simulator, material, len(positions))
    given = new_state(simulator.device, positions, types, material, batch)
    state = simulator.checked_state(given["positions"], given["particle_types"], given["material"], given.get("batch"))
    simulator.bounds_for(state, bounds)
    metadata = _metadata_within(simulator, bounds)
    latest = state | {"positions": state["positions"][:, -1:]}
    scenes = [latest]
    if batch is not None:
        numbers = state["batch"].unique()
        checked = numbers[:: len(numbers) // MOST_CHECKED_SCENES + 1]
        scenes = [rows(latest, state["batch"] == number) for number in checked]
    for scene in scenes:
        check_state(simulator.calibration, _as_trajectory(scene), metadata)
    return state


def _material_columns(simulator: Simulator, material: Mapping[str, Any], particles: int) -> Tensor | None:
    """[particles, features] in the model's order."""
    names = simulator.calibration.material_names
    if sorted(material) != sorted(names):
        raise InputError(f"material has the features {list(material)}, and the model expects {names}")
    columns = [torch.as_tensor(material[name], device=simulator.device) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column.shape not in ((), (particles,)):
            raise InputError(f"material[{name!r}] has shape {list(column.shape)}, expected one value or [{particles}]")
    return torch.stack([column.expand(particles) for column in columns], dim=1) if names else None


def _metadata_within(simulator: Simulator, bounds: Array | None) -> Metadata:
    metadata = simulator.calibration.metadata
    return metadata if bounds is None else metadata.with_walls_at(as_array(bounds))


def _as_trajectory(state: State) -> Trajectory:
    positions = as_array(state["positions"]).swapaxes(0, 1)
    return Trajectory.checked("the scene", positions, as_array(state["particle_types"]), as_array(state["material"]))
