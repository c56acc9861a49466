"""The one rollout loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.formats.hdf5 import MOST_FRAMES
from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.model.matching import check_state
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.monitor import RolloutMonitor, warn
from gns_kan.rollout.steps import Step, checkpointed_step, inference_step
from gns_kan.runtime.errors import InputError


class Particles(NamedTuple):
    """The state of a rollout. Each field has a row for each particle."""

    history: Tensor
    """[particles, frames, dim], oldest first."""
    types: Tensor
    material: Tensor
    batch: Tensor
    ids: Tensor
    """Each one's number in its scene, which it keeps while others come and go."""

    @classmethod
    def of(cls, device: torch.device, history: Any, types: Any, material: Any = None, batch: Any = None) -> "Particles":
        count = len(history)
        material = torch.empty(count, 0) if material is None else material
        batch = torch.zeros(count, dtype=torch.int64) if batch is None else batch
        return cls(
            *(torch.as_tensor(each, device=device) for each in (history, types, material, batch, torch.arange(count)))
        )

    @classmethod
    def joined(cls, parts: Sequence["Particles"]) -> "Particles":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    @property
    def positions(self) -> Tensor:
        return self.history[:, -1]

    def rows(self, which: Tensor) -> "Particles":
        return Particles(*(field[which] for field in self))

    def moved(self, which: Tensor, positions: Tensor) -> "Particles":
        """With the newest `positions` for the particles where `which` is true."""
        newest = torch.where(which[:, None], positions.to(self.history), self.positions)
        return self._replace(history=torch.cat([self.history[:, :-1], newest[:, None]], dim=1))


BoundaryUpdate = Callable[[int, Particles], Particles]
"""What acts on the particles from outside after step 1, 2 and so on: it moves, adds or takes some."""


def states(
    step: Step,
    particles: Particles,
    steps: int,
    bounds: Any = None,
    drive: BoundaryUpdate | None = None,
    first_frame: int = 1,
) -> Iterator[Particles]:
    """Yield the particles after each step. `first_frame` numbers the first of those in messages."""
    for index in range(steps):
        history, types, material, batch, _ = particles
        if len(history):
            following = step(history, types, material, bounds, batch if batch.any() else None)
            particles = particles._replace(history=torch.cat([history[:, 1:], following[:, None]], dim=1))
        particles = drive(index + 1, particles) if drive else particles
        if not particles.positions.isfinite().all():
            raise InputError(f"the rollout is no longer finite at frame {first_frame + index}")
        yield particles


def following_path(prescribed: Any) -> BoundaryUpdate:
    """Kinematic particles take their rows of `prescribed` [steps, particles, dim]."""
    return lambda step, particles: particles.moved(particles.types == KINEMATIC, torch.as_tensor(prescribed[step - 1]))


def rollout_frames(
    simulator: Simulator,
    positions: Any,
    particle_types: Any,
    steps: int,
    material: Any = None,
    bounds: Any = None,
    prescribed: Any = None,
    batch: Any = None,
    *,
    checkpoint: bool = True,
) -> Iterator[Tensor]:
    """Yield the positions [particles, dim] after each step, on the simulator's device.

    Arguments may be tensors or arrays, and are those of `Simulator.forward`, with one more: `prescribed`
    [steps, particles, dim] gives the path of the kinematic particles, which otherwise keep their velocity.
    `material` may also map the name of each of the model's features to one value, or to one for each particle.

    The frames have gradients if `positions`, `material` or `prescribed` asks for them. With `checkpoint`, only
    positions are kept for the backward pass, which computes each step again.
    """
    material = _material_columns(simulator, material, len(positions))
    _check_start(simulator, positions, particle_types, material, bounds, batch)
    step = step_for(simulator, [positions, material, prescribed], checkpoint)
    return unchecked_frames(simulator, positions, particle_types, steps, material, bounds, prescribed, batch, step)


def unchecked_frames(
    simulator: Simulator,
    positions: Any,
    particle_types: Any,
    steps: int,
    material: Any = None,
    bounds: Any = None,
    prescribed: Any = None,
    batch: Any = None,
    step: Step | None = None,
) -> Iterator[Tensor]:
    """`rollout_frames`, for particles that are known to fit the model. `step` replaces the simulator's own."""
    particles = Particles.of(simulator.embedding.weight.device, positions, particle_types, material, batch)
    if prescribed is not None:
        shape, expected = list(np.shape(prescribed)), [steps, len(particles.history), simulator.dim]
        if shape[1:] != expected[1:] or shape[0] < steps:
            raise InputError(f"prescribed has shape {shape}, expected {expected}")
    step = step or step_for(simulator, [positions, material, prescribed])
    given, drive = particles.history.shape[1], None if prescribed is None else following_path(prescribed)
    particles = particles._replace(history=particles.history[:, -simulator.history :])
    for state in states(step, particles, steps, bounds, drive, given):
        yield state.positions.contiguous()


def check_steps(steps: int, particles: int, dim: int) -> None:
    """Refuse a rollout that no file could hold."""
    if steps < 1:
        raise InputError(f"steps must be 1 or more, got {steps}")
    if steps > MOST_FRAMES:
        raise InputError(
            f"{steps:,} steps of {particles:,} particles would be {8e-9 * steps * particles * dim:,.0f} GB; "
            f"the limit is {MOST_FRAMES:,} steps"
        )


def step_for(simulator: Simulator, inputs: Sequence[Any], checkpoint: bool = True) -> Step:
    """One with gradients only if any of `inputs` asks for them."""
    if torch.is_grad_enabled() and any(isinstance(each, Tensor) and each.requires_grad for each in inputs):
        return checkpointed_step(simulator) if checkpoint else simulator
    return inference_step(simulator)


def rollout(
    simulator: Simulator,
    positions: Any,
    particle_types: Any,
    steps: int,
    material: Any = None,
    bounds: Any = None,
    prescribed: Any = None,
    batch: Any = None,
    *,
    checkpoint: bool = True,
) -> Tensor:
    """All frames of `rollout_frames`, as [steps, particles, dim]. Logs a warning if they look wrong."""
    check_steps(steps, len(positions), simulator.dim)
    material = _material_columns(simulator, material, len(positions))
    arguments = simulator, positions, particle_types, steps, material, bounds, prescribed, batch
    frames = torch.stack(list(rollout_frames(*arguments, checkpoint=checkpoint)))
    metadata = _metadata_within(simulator, bounds)
    watch = RolloutMonitor(
        _array(frames), _as_trajectory(positions, particle_types, material), metadata, simulator.calibration
    )
    warn(watch.start.name, watch.final_notes().warnings)
    return frames


def _material_columns(simulator: Simulator, material: Any, particles: int) -> Any:
    """[particles, features] in the model's order, if `material` has the features by name; else `material` itself."""
    if not isinstance(material, Mapping):
        return material
    names = simulator.calibration.material_names
    if sorted(material) != sorted(names):
        raise InputError(f"material has the features {list(material)}, and the model expects {names}")
    columns = [torch.as_tensor(material[name], device=simulator.embedding.weight.device) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column.shape not in ((), (particles,)):
            raise InputError(f"material[{name!r}] has shape {list(column.shape)}, expected one value or [{particles}]")
    return torch.stack([column.expand(particles) for column in columns], dim=1) if names else None


def _check_start(simulator: Simulator, positions: Any, types: Any, material: Any, bounds: Any, batch: Any) -> None:
    particles = Particles.of(simulator.embedding.weight.device, positions, types, material, batch)
    simulator.checked(particles.history, particles.types, particles.material, bounds)
    metadata = _metadata_within(simulator, bounds)
    scenes = particles.batch.unique()
    for scene in scenes[:: len(scenes) // 100 + 1]:
        own = particles.rows(particles.batch == scene)
        state = _as_trajectory(own.history[:, -1:], own.types, own.material)
        check_state(simulator.calibration, state, metadata)


def _metadata_within(simulator: Simulator, bounds: Any) -> Metadata:
    metadata = simulator.calibration.metadata
    return metadata if bounds is None else metadata.with_walls_at(_array(bounds))


def _as_trajectory(positions: Any, types: Any, material: Any) -> Trajectory:
    return Trajectory.checked("the scene", _array(positions).swapaxes(0, 1), _array(types), _array(material))


def _array(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy()
    return None if value is None else np.asarray(value)
