"""The rollouts that a back-analysis tries: of a scene file, or from the first frames of a trajectory."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from gns_kan.answers.observer import Observer
from gns_kan.data.metadata import Metadata
from gns_kan.data.state import state_before
from gns_kan.data.trajectory import INITIAL_FRAMES, KINEMATIC, Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.array_rollout import rollout, rollout_frames
from gns_kan.rollout.members import map_members, member_frames
from gns_kan.rollout.scene_parameters import feature_parameters, with_feature
from gns_kan.rollout.scene_rollout import SceneBatch
from gns_kan.rollout.steps import needs_gradients
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.launch import usable_cores
from gns_kan.scene.scene import Scene
from gns_kan.studies.inversion import Frames, Predict


def of_scene(simulator: Simulator, scene: Scene, until_rest: bool = False, with_answers: bool = False) -> Predict:
    """With `until_rest`, the frame at which the flow rests stands for any later one."""

    def of_batch(batch: SceneBatch, numbers: Sequence[int], gradients: bool) -> list[Frames]:
        members = range(len(batch.scenes))
        observers = [Observer(scene, batch.start(index), with_details=False) for index in members if with_answers]
        kept: list[dict[int, torch.Tensor]] = [{} for _ in members]
        latest = {}
        for index, number, fields in member_frames(batch, until_rest, gradients):
            latest[index] = fields["positions"]
            if number in numbers:
                kept[index][number] = latest[index].clone()
            if observers and number:
                observers[index].see({name: values.cpu().numpy() for name, values in fields.items()})
        results: list[Frames] = []
        for index in members:
            moving = batch.particle_types[batch.rows(index)] != KINEMATIC
            frames: dict[Any, torch.Tensor] = {number: kept[index].get(number, latest[index]) for number in numbers}
            frames = {number: frame[moving & ~frame[:, 0].isnan()] for number, frame in frames.items()}
            answers = observers[index].answers().summary() if observers else {}
            results.append(frames | {name: torch.tensor([value]) for name, value in answers.items()})
        return results

    def predict(sets: Sequence[Mapping[str, Any]], numbers: Sequence[int]) -> Iterator[Frames]:
        gradients = needs_gradients(value for values in sets for value in values.values())
        work = partial(of_batch, numbers=numbers, gradients=gradients)
        return map_members(work, simulator, [(scene, values) for values in sets], max(numbers), usable_cores())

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
