"""A new scene in the rollout loop: its particles, and the parameters that can be varied."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.metadata import FRICTION
from gns_kan.data.state import Frames, joined
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.model.matching import check_conditions, check_particles
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.copying import collected
from gns_kan.rollout.loop import blocks, check_steps
from gns_kan.rollout.monitor import review, warn
from gns_kan.rollout.scene_boundaries import SceneBoundaries, SceneParticles
from gns_kan.rollout.steps import Step, needs_gradients, step_for
from gns_kan.runtime.errors import InputError
from gns_kan.scene.reading import material_keys, read_scene
from gns_kan.scene.scene import Scene

Values = Mapping[str, Any]
"""Numbers or tensors of one value, by the names of a scene's parameters."""


def load_scene(path: Path | str, simulator: Simulator) -> Scene:
    """Read a scene file for this simulator, which gives the dimension, the frame time and the particles' spacing."""
    calibration = simulator.calibration
    return read_scene(
        Path(path).expanduser(),
        calibration.metadata_with_gravity,
        calibration.material_names,
        calibration.particle_types,
        partial(check_conditions, calibration),
    )


def rollout_scene(
    simulator: Simulator, scene: Scene, steps: int, values: Values | None = None, *, checkpoint: bool = True
) -> Tensor:
    """[1 + steps, particles, dim], from time 0. A particle that is not in the scene at a frame is NaN there.

    `values` replace the scene's own. The frames have gradients with respect to those that ask for them.
    """
    return rollout_scene_fields(simulator, scene, steps, values, checkpoint=checkpoint)["positions"]


def rollout_scene_fields(
    simulator: Simulator, scene: Scene, steps: int, values: Values | None = None, *, checkpoint: bool = True
) -> dict[str, Tensor]:
    """`rollout_scene`, with the predicted fields by name. They are NaN too in the step in which a particle appears."""
    values = values or {}
    batch = SceneBatch.of(simulator, [(scene, values)], steps)
    gradients = needs_gradients(values.values())
    fields = collected(batch.blocks(step_for(simulator, gradients, checkpoint)), 1 + steps, gradients)
    positions = fields["positions"][1:].detach().cpu().numpy()
    warn(str(scene.path), review([positions], batch.start(), scene.metadata, simulator.calibration).warnings)
    return fields


def feature_parameters(simulator: Simulator) -> list[str]:
    return material_keys(simulator.calibration.material_names)


def with_feature(simulator: Simulator, material: Tensor, which: Tensor, name: str, value: Any) -> Tensor:
    """`material` [particles, features], with the parameter `name` at `value` where `which` [particles] is true."""
    column = feature_parameters(simulator).index(name)
    value = torch.as_tensor(value).to(material)
    if simulator.calibration.material_names[column] == FRICTION:
        value = value.deg2rad().tan()
    in_column = torch.arange(material.shape[1], device=which.device) == column
    return torch.where(which[:, None] & in_column, value, material)


class Parameter(NamedTuple):
    """A number of a scene that can be varied."""

    owner: str
    """The name of a material, or of a body or an obstacle."""
    quantity: str
    axis: int | None
    """Of a velocity or a shift. A material's feature has none."""


def parameters(simulator: Simulator, scene: Scene) -> dict[str, Parameter]:
    found = {}
    for material in scene.materials:
        for feature in feature_parameters(simulator):
            found[f"{material}.{feature}"] = Parameter(material, feature, None)
    for part in (part for part in scene.parts if part.role in ("body", "obstacle")):
        for quantity in ("velocity", "shift"):
            for axis in range(simulator.dim):
                found[f"{part.name}.{quantity}.{'xyz'[axis]}"] = Parameter(part.name, quantity, axis)
    return found


@dataclass(frozen=True)
class SceneBatch(SceneParticles):
    """One scene or several, stepped together for `steps` frames."""

    steps: int

    @classmethod
    def of(cls, simulator: Simulator, members: Sequence[tuple[Scene, Values]], steps: int) -> "SceneBatch":
        for scene, _ in members:
            _check_scene(simulator, scene, steps)
        tables = [_particles(simulator, scene, values, steps, index) for index, (scene, values) in enumerate(members)]
        tensors = {name: column.to(simulator.device) for name, column in joined(tables).items()}
        return cls(simulator, [scene for scene, _ in members], steps=steps, **tensors)

    def start(self) -> Trajectory:
        """The frame at time 0."""
        positions = torch.where((self.born == 0)[:, None], self.origin, torch.nan).detach().cpu().numpy()
        material = self.material.detach()
        masses = self.simulator.features.masses(material, self.particle_types != KINEMATIC)
        return Trajectory(
            str(self.scenes[0].path),
            positions[None],
            self.particle_types.cpu().numpy(),
            material.float().cpu().numpy(),
            None if masses is None else masses[:, 0].cpu().numpy(),
        )

    def blocks(self, step: Step) -> Iterator[Frames]:
        """The positions and predicted fields [frames, particles, width] at time 0, and then of each step.

        A particle is NaN where it is absent.
        """
        boundaries = SceneBoundaries(self)
        first = boundaries.first_block()
        yield first.frames
        bounds = self.scenes[0].metadata.wall_positions
        exchange = None if all(scene.closed for scene in self.scenes) else boundaries.exchange
        for block in blocks(self.simulator, step, first.state, self.steps, bounds, boundaries.update, exchange):
            yield block.frames


def _check_scene(simulator: Simulator, scene: Scene, steps: int) -> None:
    """A scene may have been loaded for another simulator."""
    calibration = simulator.calibration
    check_conditions(calibration, scene.metadata, str(scene.path))
    if scene.metadata.material_names != calibration.material_names:
        raise InputError(
            f"{scene.path}: was loaded for the features {scene.metadata.material_names}, and the model has "
            f"{calibration.material_names}; load it for this model"
        )
    check_steps(steps, sum(map(len, scene.sites.values())), simulator.dim)


def _particles(simulator: Simulator, scene: Scene, values: Values, steps: int, index: int) -> dict[str, Tensor]:
    """The tensors of a `SceneBatch` for its scene number `index`, with `values` in place of the scene's own."""
    origin, velocity, part, born, material = map(torch.from_numpy, scene.initial_particles(steps))
    known = parameters(simulator, scene)
    shifts = {body.name: np.zeros(simulator.dim) for body in scene.parts}
    default_material = next(iter(scene.materials))
    for name, given in values.items():
        if name not in known:
            raise InputError(f"{scene.path}: has no parameter {name}, only {', '.join(known)}")
        owner, quantity, axis = known[name]
        value = torch.as_tensor(given, dtype=torch.float64).cpu().reshape(())
        if not math.isfinite(value.item()):
            raise InputError(f"{scene.path}: {name} is {value.item()}")
        if axis is None:
            column = feature_parameters(simulator).index(quantity)
            for body in scene.parts:
                if body.material == owner and column in body.own_features:
                    body.refuse(f"its file gives each point's {quantity}, so {name} cannot be varied")
            made_of_it = torch.tensor([(body.material or default_material) == owner for body in scene.parts])[part]
            material = with_feature(simulator, material, made_of_it, quantity, value)
            continue
        owned = torch.tensor([body.name == owner for body in scene.parts])[part]
        chosen = owned[:, None] & (torch.arange(simulator.dim) == axis)
        if quantity == "velocity":
            velocity = torch.where(chosen, value * scene.dt, velocity)
        else:
            origin = origin + chosen * value
            shifts[owner][axis] = value.item()
    if any(shift.any() for shift in shifts.values()):
        scene.check(shifts)
    types = torch.tensor([scene.material_of(body).particle_type for body in scene.parts])[part]
    filled = Trajectory(str(scene.path), origin.detach().numpy()[None], types.numpy(), material.detach().numpy())
    check_particles(simulator.calibration, filled, scene.metadata)
    return {
        "origin": origin,
        "velocity": velocity,
        "particle_types": types,
        "material": material,
        "batch": torch.full_like(part, index),
        "born": born,
        "until": torch.tensor([body.until / scene.dt for body in scene.parts], dtype=torch.float64)[part],
        "part": part,
    }
