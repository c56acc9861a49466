"""A scene's answers from Python, by a model or by the solver."""

from itertools import islice

import numpy as np
import torch

from gns_kan.answers.familiarity import warnings_of
from gns_kan.answers.observer import Answers, Observer
from gns_kan.data.rest import RestWatch
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.members import member_frames
from gns_kan.rollout.monitor import RolloutMonitor, warn
from gns_kan.rollout.scene_parameters import Values
from gns_kan.rollout.scene_rollout import SceneBatch, frames_of
from gns_kan.scene.scene import Scene


def predict(
    simulator: Simulator,
    scene: Scene,
    values: Values | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    direction: np.ndarray | None = None,
) -> Answers:
    """Roll the scene out for so many `steps` or `seconds`, or else until it rests. Logs a warning if that looks wrong.

    `values` replace the scene's own, and `direction` [dim] is that in which to measure the front.
    """
    with torch.no_grad():
        batch = SceneBatch.of(simulator, [(scene, values or {})], frames_of(scene, steps, seconds))
    start = batch.start()
    observer = Observer(scene, start)
    monitor = RolloutMonitor((), start, scene.metadata, batch.simulator.calibration)
    for _, _, fields in islice(member_frames(batch, until_rest=not (steps or seconds), to_host=True), 1, None):
        frame = {name: field.cpu().numpy() for name, field in fields.items()}
        monitor.see(frame["positions"][None])
        observer.see(frame)
    answers = observer.answers(direction)
    warn(str(scene.path), warnings_of(scene, monitor, answers))
    return answers


def solve(
    scene: Scene,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    until_rest: bool = False,
    direction: np.ndarray | None = None,
) -> Answers:
    """The same by our solver. With `until_rest`, it ends early if the flow rests before that many steps or seconds."""
    from gns_kan.mpm.checking import solution  # whose kernels a model's rollout does not need

    frames = solution(scene)
    first = next(frames)["positions"]
    start = Trajectory(str(scene.path), first[None], np.zeros(len(first), int), first[:, :0], solids=scene.solids)
    observer = Observer(scene, start)
    watch = RestWatch(scene.metadata, scene.driven_until)
    watch.sees_rest(first)
    for frame in islice(frames, frames_of(scene, steps, seconds)):
        observer.see(frame)
        if watch.sees_rest(frame["positions"]) and (until_rest or not (steps or seconds)):
            break
    return observer.answers(direction)
