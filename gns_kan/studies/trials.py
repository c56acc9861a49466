"""The rollouts that a back-analysis tries: of a scene file, or from the first frames of a trajectory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from gns_kan.data.metadata import Metadata
from gns_kan.data.state import single_frames, state_before
from gns_kan.data.trajectory import INITIAL_FRAMES, KINEMATIC, Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.array_rollout import rollout, rollout_frames
from gns_kan.rollout.scene_rollout import feature_parameters, with_feature
from gns_kan.rollout.steps import needs_gradients, step_for
from gns_kan.runtime.errors import InputError
from gns_kan.scene.scene import Scene
from gns_kan.studies.ensemble import batches
from gns_kan.studies.inversion import Frames, Predict


def of_scene(simulator: Simulator, scene: Scene) -> Predict:
    def predict(sets: Sequence[Mapping[str, Any]], numbers: Sequence[int]) -> Iterator[Frames]:
        step = step_for(simulator, needs_gradients(value for values in sets for value in values.values()))
        for batch in batches(simulator, [(scene, values) for values in sets], max(numbers)):
            frames = enumerate(single_frames(batch.blocks(step)))
            kept = {number: frame["positions"].clone() for number, frame in frames if number in numbers}
            for index in range(len(batch.scenes)):
                own = (batch.batch == index) & (batch.particle_types != KINEMATIC)
                yield {number: frame[own & ~frame[:, 0].isnan()] for number, frame in kept.items()}

    return predict


class FromTrajectory:
    """The material features are the parameters, each with one value for all particles."""

    def __init__(self, simulator: Simulator, trajectory: Trajectory, metadata: Metadata) -> None:
        self.simulator = simulator
        self.moving = trajectory.moving
        self.inputs: dict[str, Any] = {**state_before(simulator.device, [(trajectory, INITIAL_FRAMES)])}
        self.inputs["bounds"] = metadata.wall_positions
        self.inputs["steps"] = len(trajectory.positions) - INITIAL_FRAMES
        self.inputs["prescribed"] = (
            None if self.moving.all() else trajectory.part(slice(INITIAL_FRAMES, None)).positions
        )

    def predict(self, sets: Sequence[Mapping[str, Any]], numbers: Sequence[int]) -> Iterator[Frames]:
        for values in sets:
            frames = enumerate(rollout_frames(self.simulator, **self._inputs(values)), INITIAL_FRAMES)
            first = {0: self.inputs["positions"][self.moving, 0]}
            yield first | {number: frame[self.moving] for number, frame in frames if number in numbers}

    def log_warnings(self, values: Mapping[str, Any]) -> None:
        """Roll out with these values, and warn if that rollout looks wrong."""
        rollout(self.simulator, **self._inputs(values))

    def _inputs(self, values: Mapping[str, Any]) -> dict[str, Any]:
        material = self.inputs["material"]
        known = feature_parameters(self.simulator)
        for name, value in values.items():
            if name not in known:
                raise InputError(f"--vary {name}: with --data_path, the parameters are {', '.join(known) or 'none'}")
            material = with_feature(
                self.simulator, material, torch.ones_like(material[:, 0], dtype=torch.bool), name, value
            )
        return self.inputs | {"material": material}
