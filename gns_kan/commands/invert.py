"""`gns-kan invert`."""

import json
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware, build

log = logging.getLogger(__name__)

COMPARED_FRAMES = 20


@dataclass(frozen=True, kw_only=True)
class Inversion:
    """Back-analysis"""

    vary: list[str] | None = None
    """The parameters to fit and their bounds, such as sand.friction_angle=20:45 or barrier.shift.x=-0.05:0.1."""
    scene: str | None = None
    """The scene file. Without one, a trajectory of --data_path gives both the start and the observation."""
    steps: int | None = None
    """The step at which the scene's runout or deposit was observed."""
    runout: float | None = None
    """The observed (L - L0) / L0."""
    deposit: str | None = None
    """A file of points that fill the observed deposit evenly."""
    surface: str | None = None
    """In 2D, a file of points along the observed deposit's surface."""
    trajectory: str | None = None
    """A rollout file of the scene, whose truth, or else its prediction, was observed."""
    split: Literal["train", "valid", "test"] = "test"
    """Of --data_path."""
    index: int = 0
    """The trajectory in that split."""
    fit: Literal["trajectory", "deposit", "runout"] = "trajectory"
    """What to match of that trajectory."""
    samples: int | None = None
    """Rollouts spread over the bounds; as many again follow near the best. By default 10 for each parameter."""
    iterations: int = 6
    """Rollouts with gradients after those, at most."""
    seed: int = 0
    """Decides the samples."""
    output_path: str = "inversion"
    """The folder for inversion.json and convergence.png."""
    overwrite: bool = False
    """Replace files of those names."""

    def __post_init__(self) -> None:
        require_positive(self, "steps", "samples")
        require_at_least_zero(self, "index", "iterations", "seed")
        observations = [each for each in (self.runout, self.deposit, self.surface, self.trajectory) if each is not None]
        if not self.vary:
            raise InputError("--vary is missing: it names the parameters to fit, as in sand.friction_angle=20:45")
        if len(observations) != bool(self.scene):
            raise InputError("--scene goes with one of --runout, --deposit, --surface and --trajectory")
        if self.scene and not (self.steps or self.trajectory):
            raise InputError("--steps is missing: it says when the observation was made")
        if self.runout is not None and not -1 < self.runout < float("inf"):
            raise InputError(f"--runout is (L - L0) / L0, so above -1; got {self.runout}")


GROUPS = ModelSource, Inversion, Hardware


def run(given: dict[str, Any]) -> None:
    job = build(Inversion, given)
    folder, names = Path(job.output_path), ("inversion.json", "convergence.png")
    if not (job.scene or given.get("data_path")):
        raise InputError("give --scene or --data_path")

    from gns_kan.commands.opening import model_and_ranks
    from gns_kan.studies.inversion import invert
    from gns_kan.studies.ranges import parse_ranges

    ranges = parse_ranges(job.vary or [])
    with open_results(folder, names, job.overwrite) as results:
        with model_and_ranks(given) as (simulator, _, _):
            simulator.requires_grad_(False)
            if job.scene:
                predict, observation, warn_of = _of_scene(job, simulator, ranges)
            else:
                predict, observation, warn_of = _of_dataset(job, simulator, given["data_path"])
            fit = invert(predict, ranges, observation, job.samples or 10 * len(ranges), job.iterations, job.seed)
            warn_of(fit.best.values)
        (results.staging / names[0]).write_text(json.dumps(fit.to_json(), indent=1))
        fit.figure(simulator.calibration.metadata_with_gravity.down[0]).savefig(results.staging / names[1], dpi=110)
        results.publish()
    for name, value in fit.best.values.items():
        log.info("%s = %.4g", name, value)
    log.info("%s: %.3g. Wrote %s to %s", observation.label, fit.best.misfit, " and ".join(names), folder)


def _of_scene(job: Inversion, simulator: Any, ranges: Any) -> tuple[Any, Any, Any]:
    """What predicts, what was observed, and what warns of a rollout with some values that looks wrong."""
    from gns_kan.model.matching import check_conditions
    from gns_kan.rollout.files import read_rollout
    from gns_kan.rollout.scene_rollout import SceneBatch, load_scene, rollout_scene
    from gns_kan.scene.observed import read_deposit
    from gns_kan.studies import inversion, trials

    scene, steps = load_scene(str(job.scene), simulator), job.steps or 0
    for each in ranges:
        SceneBatch.of(simulator, [(scene, {each.name: end}) for end in (each.lowest, each.highest)], 1)  # or it refuses
    if job.runout is not None:
        observation = inversion.observed_runout(job.runout, steps, scene.metadata)
    elif job.trajectory:
        rollout = read_rollout(Path(job.trajectory).expanduser())
        observed = (rollout.truth or rollout.predicted).part(slice(steps + 1 if steps else None))
        check_conditions(simulator.calibration, replace(rollout.metadata, spacing=None), job.trajectory)
        if not math.isclose(rollout.metadata.frame_time, scene.dt, rel_tol=1e-6):
            raise InputError(
                f"{job.trajectory}: its frames are {rollout.metadata.frame_time:g} apart, and the model's {scene.dt:g}"
            )
        observation = inversion.observed_points(_spread_frames(observed, 1))
    else:
        path = Path(job.deposit or job.surface or "").expanduser()
        observation = inversion.observed_points(
            {steps: read_deposit(path, scene, steps * scene.dt, surface=bool(job.surface))}
        )
    last = max(observation.frames)
    return trials.of_scene(simulator, scene), observation, lambda values: rollout_scene(simulator, scene, last, values)


def _of_dataset(job: Inversion, simulator: Any, data_path: str) -> tuple[Any, Any, Any]:
    from gns_kan.data.dataset import Dataset
    from gns_kan.data.trajectory import INITIAL_FRAMES
    from gns_kan.evaluation.diagnostics import final_runout
    from gns_kan.model.matching import matched_dataset
    from gns_kan.studies import inversion, trials

    dataset = matched_dataset(Dataset(data_path), simulator.calibration)
    if job.index >= len(trajectories := dataset.split(job.split)):
        raise InputError(f"--index is {job.index}, and {data_path} has {len(trajectories)} {job.split} trajectories")
    observed, metadata = trajectories[job.index], dataset.metadata
    frames = _spread_frames(observed, INITIAL_FRAMES)
    last = max(frames)
    observation = inversion.observed_points(frames if job.fit == "trajectory" else {last: frames[last]})
    if job.fit == "runout":
        runout = final_runout(observed.positions[0][observed.moving], frames[last], metadata)
        observation = inversion.observed_runout(runout.value if runout else 0, last, metadata)
        observation = observation._replace(deposit=frames[last])
    rollouts = trials.FromTrajectory(simulator, observed, metadata)
    return rollouts.predict, observation, rollouts.warn_of


def _spread_frames(observed: Any, first: int) -> dict[int, Any]:
    """The moving particles that are there, in some frames from `first` to the last."""
    import numpy as np

    numbers = np.linspace(len(observed.positions) - 1, first, COMPARED_FRAMES, endpoint=False).round().astype(int)
    frames = {number: observed.positions[number][observed.moving] for number in sorted(set(numbers.tolist()))}
    frames = {number: points[~np.isnan(points[:, 0])] for number, points in frames.items()}
    if not (frames := {number: points for number, points in frames.items() if len(points)}):
        raise InputError(f"{observed.name}: has no moving particles")
    return frames
