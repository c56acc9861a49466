"""What a back-analysis rolls out and what it observed, from a scene file or from a dataset's trajectory."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.dataset import Dataset
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.evaluation.diagnostics import final_runout
from gns_kan.model.matching import check_conditions, matched_dataset
from gns_kan.model.scaling import at_scale
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.files import read_rollout
from gns_kan.rollout.monitor import warn
from gns_kan.rollout.scene_rollout import SceneBatch, frames_of, load_scene
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.scene.observed import read_deposit
from gns_kan.scene.scene import Scene
from gns_kan.studies import trials
from gns_kan.studies.ensemble import run_ensemble
from gns_kan.studies.inversion import Observation, Predict, observed_answers, observed_points, observed_runout
from gns_kan.studies.ranges import Range
from gns_kan.studies.settings import Inversion

COMPARED_FRAMES = 20


class InverseProblem(NamedTuple):
    predict: Predict
    observation: Observation
    log_warnings: Callable[[Mapping[str, float]], object]
    """Rolls out once with the given values, and warns if that rollout looks wrong."""


def scene_problem(job: Inversion, simulator: Simulator, ranges: Sequence[Range]) -> InverseProblem:
    scene = load_scene(str(job.scene), simulator)
    for parameter in ranges:  # a range with an impossible end is refused before the work
        SceneBatch.of(simulator, [(scene, {parameter.name: end}) for end in (parameter.lowest, parameter.highest)], 1)
    simulator = at_scale(simulator, scene.metadata)
    until_rest = not (job.steps or job.seconds or job.trajectory)
    observation = _scene_observation(job, simulator, scene)

    def log_warnings(values: Mapping[str, float]) -> None:
        ensemble = run_ensemble(simulator, [(scene, values)], max(observation.frames), Ranks(), until_rest)
        warn(str(scene.path), ensemble.outcomes[0].warnings)

    return InverseProblem(trials.of_scene(simulator, scene, until_rest, bool(job.observed)), observation, log_warnings)


def dataset_problem(job: Inversion, simulator: Simulator, data_path: str) -> InverseProblem:
    dataset = matched_dataset(Dataset(data_path), simulator.calibration)
    if job.index >= len(trajectories := dataset.split(job.split)):
        raise InputError(f"--index is {job.index}, and {data_path} has {len(trajectories)} {job.split} trajectories")
    observed = trajectories[job.index]
    if observed.has_gaps:
        raise InputError(f"{observed.name}: its particles come and go, which invert takes only from a scene file")
    frames = _compared_frames(observed, INITIAL_FRAMES)
    last = max(frames)
    if job.fit == "runout":
        runout = final_runout(observed.positions[0][observed.moving], frames[last], dataset.metadata)
        observation = observed_runout(runout.value if runout else 0, last, dataset.metadata)
        observation = observation._replace(deposit=frames[last])
    else:
        observation = observed_points(frames if job.fit == "trajectory" else {last: frames[last]})
    rollouts = trials.FromTrajectory(simulator, observed, dataset.metadata)
    return InverseProblem(rollouts.predict, observation, rollouts.log_warnings)


def _scene_observation(job: Inversion, simulator: Simulator, scene: Scene) -> Observation:
    steps = frames_of(scene, job.steps, job.seconds) if job.steps or job.seconds or not job.trajectory else 0
    if job.observed:
        return observed_answers(_parsed_answers(job.observed), steps, steps * scene.dt)
    if job.runout is not None:
        return observed_runout(job.runout, steps, scene.metadata)
    if not job.trajectory:
        path = Path(job.deposit or job.surface or "").expanduser()
        return observed_points({steps: read_deposit(path, scene, steps * scene.dt, surface=bool(job.surface))})
    rollout = read_rollout(Path(job.trajectory).expanduser())
    observed = (rollout.truth or rollout.predicted).part(slice(steps + 1 if steps else None))
    check_conditions(simulator.calibration, replace(rollout.metadata, spacing=None), job.trajectory)
    if not math.isclose(rollout.metadata.frame_time, scene.dt, rel_tol=1e-6):
        raise InputError(
            f"{job.trajectory}: its frames are {rollout.metadata.frame_time:g} apart, and the model's {scene.dt:g}"
        )
    return observed_points(_compared_frames(observed, 1))


def _parsed_answers(words: Sequence[str]) -> dict[str, float]:
    values = {}
    for word in words:
        name, _, text = word.rpartition("=")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (name and value and math.isfinite(value)) or name in values:
            raise InputError(f"--observed {word}: expected each name once, as name=number, with a number other than 0")
        values[name] = value
    return values


def _compared_frames(observed: Trajectory, first: int) -> dict[int, np.ndarray]:
    """The moving particles [particles, dim] that are present, in evenly spaced frames from `first` to the last."""
    numbers = np.linspace(len(observed.positions) - 1, first, COMPARED_FRAMES, endpoint=False).round().astype(int)
    frames = {number: observed.positions[number][observed.moving] for number in sorted(set(numbers.tolist()))}
    frames = {number: points[~np.isnan(points[:, 0])] for number, points in frames.items()}
    if not (frames := {number: points for number, points in frames.items() if len(points)}):
        raise InputError(f"{observed.name}: has no moving particles")
    return frames
