"""A new scene in the rollout loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gns_kan.boundary.solid import Solid
from gns_kan.data.rest import LONGEST, RestWatch, natural_frames
from gns_kan.data.state import Frames, joined
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.model.matching import check_conditions
from gns_kan.model.scaling import at_scale
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import SolidBoundary, Variations
from gns_kan.rollout.copying import collected
from gns_kan.rollout.loop import blocks, check_steps
from gns_kan.rollout.monitor import review, warn
from gns_kan.rollout.scene_boundaries import SceneBoundaries, SceneParticles
from gns_kan.rollout.scene_parameters import Values, checked_values, varied_particles, varied_solids
from gns_kan.rollout.steps import Step, needs_gradients, step_for
from gns_kan.runtime.errors import InputError
from gns_kan.scene.reading import read_scene
from gns_kan.scene.scene import Scene


def load_scene(path: Path | str, simulator: Simulator) -> Scene:
    """Read a scene file for this simulator, which gives the dimension, and unless it is scalable the units."""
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
    fields = collected(batch.blocks(step_for(batch.simulator, gradients, checkpoint)), 1 + steps, gradients)
    positions = fields["positions"][1:].detach().cpu().numpy()
    warn(str(scene.path), review([positions], batch.start(), scene.metadata, batch.simulator.calibration).warnings)
    return fields


def frames_of(scene: Scene, steps: int | None, seconds: float | None) -> int:
    """The frames that were asked for. With neither, the limit for a scene that is rolled out until it rests."""
    metadata = scene.metadata
    if steps:
        return steps
    if metadata.dt is None or not (seconds or any(metadata.gravity or [])):
        raise InputError(f"{scene.path}: the model's data gave no dt or no gravity, so give --steps")
    return max(1, round(min(seconds / scene.dt, 1e18))) if seconds else natural_frames(metadata, LONGEST)


@dataclass(frozen=True)
class SceneBatch(SceneParticles):
    """One scene or several, stepped together for `steps` frames. Its `simulator` is at their scale."""

    steps: int
    solids: Sequence[Sequence[Solid]]
    """Of each scene; none, unless the simulator sees them."""
    variations: Variations | None

    @classmethod
    def of(cls, simulator: Simulator, members: Sequence[tuple[Scene, Values]], steps: int) -> "SceneBatch":
        simulator = at_scale(simulator, members[0][0].metadata)
        tables = []
        solids = []
        variations = []
        for index, (scene, given) in enumerate(members):
            _check_scene(simulator, scene, steps)
            values = checked_values(simulator, scene, given)
            table = varied_particles(simulator, scene, values, steps)
            tables.append(table | {"batch": torch.full_like(table["part"], index)})
            own, varied = varied_solids(scene, values) if simulator.sees_solids else ([], ())
            solids.append(own)
            variations.append(varied)
        tensors = {name: column.to(simulator.device) for name, column in joined(tables).items()}
        columns = [torch.cat(column).to(simulator.device) for column in zip(*variations, strict=True)]
        differentiable = Variations(*columns) if needs_gradients(columns) else None
        scenes = [scene for scene, _ in members]
        return cls(simulator, scenes, steps=steps, solids=solids, variations=differentiable, **tensors)

    def rows(self, index: int) -> slice:
        """Of the particles of one scene."""
        return slice(*np.searchsorted(self.batch.cpu().numpy(), [index, index + 1]))

    def start(self, index: int = 0) -> Trajectory:
        """One scene's frame at time 0."""
        own = self.rows(index)
        positions = torch.where((self.born[own] == 0)[:, None], self.origin[own], torch.nan).detach().cpu().numpy()
        material = self.material[own].detach()
        features = self.simulator.features
        masses = features.masses(material, self.particle_types[own] != KINEMATIC)
        return Trajectory(
            str(self.scenes[index].path),
            positions[None],
            self.particle_types[own].cpu().numpy(),
            material.float().cpu().numpy(),
            None if masses is None else masses[:, 0].cpu().numpy() * features.mass_reference**features.mass_power,
            solids=self.solids[index],
        )

    def rest_watch(self, index: int = 0) -> RestWatch:
        scene = self.scenes[index]
        stops = [solid.until * scene.dt for solid in self.solids[index] if solid.velocity.any()]
        return RestWatch(scene.metadata, max([scene.driven_until, *stops]))

    def blocks(self, step: Step) -> Iterator[Frames]:
        """The positions and predicted fields [frames, particles, width] at time 0, and then of each step.

        A particle is NaN where it is absent.
        """
        simulator = self.simulator
        boundaries = SceneBoundaries(self)
        first = boundaries.first_block()
        yield first.frames
        bounds = self.scenes[0].metadata.wall_positions
        exchange = None if all(scene.closed for scene in self.scenes) else boundaries.exchange
        solids = SolidBoundary(simulator, self.solids, self.variations) if simulator.sees_solids else None
        for block in blocks(simulator, step, first.state, self.steps, bounds, boundaries.update, exchange, solids):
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
