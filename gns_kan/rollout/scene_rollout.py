"""A new scene in the rollout loop: its starting history, and its obstacles, inlets and outlets over time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.metadata import FRICTION
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.graph import radius_graph
from gns_kan.model.matching import check_conditions, check_particles
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import Particles, check_steps, states, step_for
from gns_kan.rollout.monitor import RolloutMonitor, warn
from gns_kan.rollout.steps import Step
from gns_kan.runtime.errors import InputError
from gns_kan.scene.obstacles import SINKING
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
    course = SceneBatch.of(simulator, [(scene, values or {})], steps)
    frames = torch.stack(list(course.frames(step_for(simulator, list((values or {}).values()), checkpoint))))
    watch = RolloutMonitor(frames[1:].detach().cpu().numpy(), course.start(), scene.metadata, simulator.calibration)
    warn(str(scene.path), watch.final_notes().warnings)
    return frames


def feature_parameters(simulator: Simulator) -> list[str]:
    return material_keys(simulator.calibration.material_names)


def with_feature(simulator: Simulator, material: Tensor, rows: Tensor, name: str, value: Any) -> Tensor:
    """`material` [particles, features], with the parameter `name` at `value` where `rows` [particles] is true."""
    column, value = feature_parameters(simulator).index(name), torch.as_tensor(value).to(material)
    value = value.deg2rad().tan() if simulator.calibration.material_names[column] == FRICTION else value
    return torch.where(rows[:, None] & (torch.arange(material.shape[1], device=rows.device) == column), value, material)


def parameters(simulator: Simulator, scene: Scene) -> dict[str, tuple[str, str, int]]:
    """Each parameter's name, with its material or part, its field, and its axis."""
    found = {f"{each}.{name}": (each, name, -1) for each in scene.materials for name in feature_parameters(simulator)}
    for part in scene.parts:
        for field in ("velocity", "shift") * (part.role in ("body", "obstacle")):
            found |= {f"{part.name}.{field}.{'xyz'[k]}": (part.name, field, k) for k in range(simulator.dim)}
    return found


@dataclass(frozen=True)
class SceneBatch:
    """One scene or several as a batch. Tensors have a row for every particle that there will be; time is in steps."""

    simulator: Simulator
    scenes: Sequence[Scene]
    steps: int
    origin: Tensor
    velocity: Tensor
    types: Tensor
    material: Tensor
    batch: Tensor
    born: Tensor
    until: Tensor
    part: Tensor

    @classmethod
    def of(cls, simulator: Simulator, members: Sequence[tuple[Scene, Values]], steps: int) -> "SceneBatch":
        for scene, _ in members:
            _check_scene(simulator, scene, steps)
        rows = [_rows(simulator, scene, values, steps, index) for index, (scene, values) in enumerate(members)]
        tensors = (torch.cat(column).to(simulator.embedding.weight.device) for column in zip(*rows, strict=True))
        return cls(simulator, [scene for scene, _ in members], steps, *tensors)

    def start(self) -> Trajectory:
        """The frame at time 0."""
        positions = torch.where((self.born == 0)[:, None], self.origin, torch.nan).detach().cpu().numpy()
        material = self.material.detach()
        masses = self.simulator.features.masses(material, self.types != KINEMATIC)
        return Trajectory(
            str(self.scenes[0].path),
            positions[None],
            self.types.cpu().numpy(),
            material.float().cpu().numpy(),
            None if masses is None else masses[:, 0].cpu().numpy(),
        )

    def frames(self, step: Step) -> Iterator[Tensor]:
        """[particles, dim] at time 0 and after each step, with NaN for those that are not there."""
        first, absent = self._appearing(0), torch.full_like(self.origin, torch.nan)
        yield absent.index_copy(0, first.ids, first.positions)
        for state in states(step, first, self.steps, self.scenes[0].metadata.wall_positions, self._drive):
            yield absent.index_copy(0, state.ids, state.positions)

    def _appearing(self, step: int) -> Particles:
        """Their history is the free flight that would have brought them there."""
        ids, origin = torch.nonzero(self.born == step)[:, 0], self.origin
        before = torch.arange(1 - self.simulator.history, 1).to(origin)[:, None]
        gravity = torch.tensor(self.simulator.calibration.gravity or 0.0, dtype=torch.float64).to(origin)
        fall = (self.types[ids] != KINEMATIC)[:, None, None] * gravity * before**2 / 2
        history = origin[ids, None] + self.velocity[ids, None] * before + fall
        return Particles(history, self.types[ids], self.material[ids], self.batch[ids], ids)

    def _drive(self, step: int, particles: Particles) -> Particles:
        if (solid := particles.types == KINEMATIC).any():
            ids = particles.ids
            particles = particles.moved(
                solid, self.origin[ids] + self.velocity[ids] * self.until[ids, None].clamp(max=step)
            )
            particles = self._expelled(particles, solid)
        if all(scene.closed for scene in self.scenes):
            return particles
        points, batch = particles.positions.detach().cpu().numpy(), particles.batch.cpu().numpy()
        gone = np.zeros(len(points), dtype=bool)
        for index, scene in enumerate(self.scenes):
            for outlet in (part for part in scene.parts if part.role == "outlet"):
                gone[batch == index] |= outlet.shape.distance(points[batch == index]) < 0
        particles, new = particles.rows(solid | ~torch.as_tensor(gone, device=solid.device)), self._appearing(step)
        if not len(new.ids) or not particles.positions.isfinite().all():
            return particles
        both, count = Particles.joined([particles, new]), len(particles.ids)
        senders, receivers = radius_graph(both.positions, ROOM * self.scenes[0].spacing, both.batch)
        blocked = receivers[(senders < count) & (receivers >= count)]
        return both.rows(torch.ones_like(both.ids, dtype=torch.bool).index_fill(0, blocked, False))

    def _expelled(self, particles: Particles, solid: Tensor) -> Particles:
        """The network sees only an obstacle's outline, and would let loose grains seep through it."""
        positions, parts = particles.positions, self.part[particles.ids]
        for index, scene in enumerate(self.scenes):
            own = particles.batch == index
            free = torch.nonzero(own & ~solid)[:, 0]
            for number, part in ((number, part) for number, part in enumerate(scene.parts) if part.solid):
                anchor = positions[own & (parts == number)][0] - positions.new_tensor(scene.sites[part.name][0])
                relative = positions[free] - anchor
                rows, depth, normals = part.shape.penetration(relative.detach().cpu().numpy(), SINKING * scene.spacing)
                outward, relative = positions.new_tensor(normals), relative[rows]
                lift = positions.new_tensor(depth) - ((relative - relative.detach()) * outward).sum(dim=1)
                positions = positions.index_add(0, free[rows], lift[:, None] * outward)
        return particles.moved(~solid, positions)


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


def _rows(simulator: Simulator, scene: Scene, values: Values, steps: int, index: int) -> tuple[Tensor, ...]:
    origin, velocity, part, born, material = map(torch.from_numpy, scene.initial_particles(steps))
    substances, known = [scene.material_of(each) for each in scene.parts], parameters(simulator, scene)
    shifts, first = {each.name: np.zeros(simulator.dim) for each in scene.parts}, next(iter(scene.materials))
    for name, value in values.items():
        if name not in known:
            raise InputError(f"{scene.path}: has no parameter {name}, only {', '.join(known)}")
        (owner, field, axis), value = known[name], torch.as_tensor(value, dtype=torch.float64).cpu().reshape(())
        if not math.isfinite(value.item()):
            raise InputError(f"{scene.path}: {name} is {value.item()}")
        rows = torch.tensor([((each.material or first) if axis < 0 else each.name) == owner for each in scene.parts])[
            part
        ]
        chosen = rows[:, None] & (torch.arange(simulator.dim) == axis)
        if axis < 0:
            column = feature_parameters(simulator).index(field)
            for body in scene.parts:
                if body.material == owner and column in body.own_features:
                    body.refuse(f"its file gives each point's {field}, so {name} cannot be varied")
            material = with_feature(simulator, material, rows, field, value)
        elif field == "velocity":
            velocity = torch.where(chosen, value * scene.dt, velocity)
        else:
            origin, shifts[owner][axis] = origin + chosen * value, value.item()
    if any(shift.any() for shift in shifts.values()):
        scene.check(shifts)
    types = torch.tensor([each.particle_type for each in substances])[part]
    filled = Trajectory(str(scene.path), origin.detach().numpy()[None], types.numpy(), material.detach().numpy())
    check_particles(simulator.calibration, filled, scene.metadata)
    until = torch.tensor([each.until / scene.dt for each in scene.parts], dtype=torch.float64)[part]
    return origin, velocity, types, material, torch.full_like(part, index), born, until, part
