"""A new scene in the rollout loop: its starting history, and its obstacles, inlets and outlets over time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.metadata import FRICTION
from gns_kan.data.state import State, joined, latest_positions, moved, rows
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.graph.radius import radius_graph
from gns_kan.model.matching import check_conditions, check_particles
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import check_steps, outputs_of, stacked, states
from gns_kan.rollout.monitor import review, warn
from gns_kan.rollout.steps import Step, step_for
from gns_kan.runtime.errors import InputError
from gns_kan.scene.obstacles import MAX_PENETRATION
from gns_kan.scene.reading import material_keys, read_scene
from gns_kan.scene.scene import Scene

Values = Mapping[str, Any]
"""Numbers or tensors of one value, by the names of a scene's parameters."""
ROOM = 0.55
"""An inlet lets a particle in only if none is within this many spacings of its place."""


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
    """`rollout_scene`, with the predicted fields by name. They are NaN too at the frame in which a particle appears."""
    values = values or {}
    batch = SceneBatch.of(simulator, [(scene, values)], steps)
    fields = stacked(list(batch.frames(step_for(simulator, values.values(), checkpoint))))
    positions = fields["positions"][1:].detach().cpu().numpy()
    warn(str(scene.path), review(positions, batch.start(), scene.metadata, simulator.calibration).warnings)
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
class SceneBatch:
    """One scene or several, stepped together. Tensors have a row for every particle that there will be.

    Time is in frames. A particle is `born` at its `origin`, and a kinematic one moves at its `velocity` `until` a time.
    `batch` numbers its scene, and `part` its body, obstacle or inlet in that scene.
    """

    simulator: Simulator
    scenes: Sequence[Scene]
    steps: int
    origin: Tensor
    velocity: Tensor
    particle_types: Tensor
    material: Tensor
    batch: Tensor
    born: Tensor
    until: Tensor
    part: Tensor

    @classmethod
    def of(cls, simulator: Simulator, members: Sequence[tuple[Scene, Values]], steps: int) -> "SceneBatch":
        for scene, _ in members:
            _check_scene(simulator, scene, steps)
        tables = [_particles(simulator, scene, values, steps, index) for index, (scene, values) in enumerate(members)]
        tensors = {name: column.to(simulator.device) for name, column in joined(tables).items()}
        return cls(simulator, [scene for scene, _ in members], steps, **tensors)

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

    def frames(self, step: Step) -> Iterator[dict[str, Tensor]]:
        """The positions and predicted fields [particles, width] at time 0 and after each frame. Absent ones are NaN."""
        first = self._appearing(0)
        bounds = self.scenes[0].metadata.wall_positions
        for state in chain([first], states(self.simulator, step, first, self.steps, bounds, self._update)):
            frame = {}
            for name, values in outputs_of(self.simulator, state).items():
                absent = values.new_full((len(self.origin), values.shape[1]), torch.nan)
                frame[name] = absent.index_copy(0, state["ids"], values)
            yield frame

    def _appearing(self, frame: int) -> State:
        """The particles born in the step that ends at `frame`. Their history is the free flight that brought them."""
        simulator = self.simulator
        age = frame - self.born
        ids = torch.nonzero((age >= 0) & (age < simulator.frames_per_step))[:, 0]
        times = (age[ids, None] + torch.arange(1 - simulator.history, 1, device=ids.device)).to(self.origin)[:, :, None]
        gravity = torch.tensor(simulator.calibration.gravity or 0.0, dtype=torch.float64).to(self.origin)
        fall = (self.particle_types[ids] != KINEMATIC)[:, None, None] * gravity * times**2 / 2
        state = {
            "positions": self.origin[ids, None] + self.velocity[ids, None] * times + fall,
            "particle_types": self.particle_types[ids],
            "material": self.material[ids],
        }
        if len(self.scenes) > 1:
            state["batch"] = self.batch[ids]
        state = simulator.step_inputs(state) | {"ids": ids}
        for field in simulator.predicted_fields:
            state[field.name] = self.origin.new_full((len(ids), field.width), torch.nan)
        return state

    def _update(self, frame: int, state: State) -> State:
        """Move the obstacles; and at the end of a step, let particles out and in."""
        solid = state["particle_types"] == KINEMATIC
        if solid.any():
            ids = state["ids"]
            state = moved(state, solid, self.origin[ids] + self.velocity[ids] * self.until[ids, None].clamp(max=frame))
            state = self._pushed_out_of_obstacles(state, solid)
        if all(scene.closed for scene in self.scenes) or frame % self.simulator.frames_per_step:
            return state
        return self._with_inflow(rows(state, solid | ~self._in_outlets(state)), frame)

    def _in_outlets(self, state: State) -> Tensor:
        points = latest_positions(state).detach().cpu().numpy()
        batch = self.batch[state["ids"]].cpu().numpy()
        inside = np.zeros(len(points), dtype=bool)
        for index, scene in enumerate(self.scenes):
            for outlet in (part for part in scene.parts if part.role == "outlet"):
                inside[batch == index] |= outlet.shape.distance(points[batch == index]) < 0
        return torch.as_tensor(inside, device=self.origin.device)

    def _with_inflow(self, state: State, frame: int) -> State:
        new = self._appearing(frame)
        if not len(new["ids"]) or not latest_positions(state).isfinite().all():
            return state
        both = joined([state, new])
        present = len(state["ids"])
        senders, receivers = radius_graph(latest_positions(both), ROOM * self.scenes[0].spacing, both.get("batch"))
        blocked = receivers[(senders < present) & (receivers >= present)]
        return rows(both, torch.ones_like(both["ids"], dtype=torch.bool).index_fill(0, blocked, False))

    def _pushed_out_of_obstacles(self, state: State, solid: Tensor) -> State:
        """The network sees only an obstacle's outline, and would let loose grains seep through it."""
        positions = latest_positions(state)
        parts = self.part[state["ids"]]
        for index, scene in enumerate(self.scenes):
            own = self.batch[state["ids"]] == index
            free = torch.nonzero(own & ~solid)[:, 0]
            for number, part in ((number, part) for number, part in enumerate(scene.parts) if part.solid):
                anchor = positions[own & (parts == number)][0] - positions.new_tensor(scene.sites[part.name][0])
                relative = positions[free] - anchor
                inside, depth, normals = part.shape.penetration(
                    relative.detach().cpu().numpy(), MAX_PENETRATION * scene.spacing
                )
                outward = positions.new_tensor(normals)
                relative = relative[inside]
                # The second term is 0, and gives the depth its gradient.
                lift = positions.new_tensor(depth) - ((relative - relative.detach()) * outward).sum(dim=1)
                positions = positions.index_add(0, free[inside], lift[:, None] * outward)
        return moved(state, ~solid, positions)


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
