"""A simulator's errors and diagnostics on one split of a dataset."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gns_kan.data.dataset import Dataset
from gns_kan.data.energy import has_floor
from gns_kan.data.field_names import describe_fields
from gns_kan.data.metadata import Metadata
from gns_kan.data.position_errors import frame_errors, mean_error
from gns_kan.data.run_names import with_run
from gns_kan.data.statistics import gravity_per_frame, velocities
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.evaluation.diagnostics import Diagnostics, diagnose
from gns_kan.evaluation.field_scores import FieldScore, FieldScorer, pooled
from gns_kan.evaluation.overlap import measure_overlap
from gns_kan.evaluation.splines import LayerCurves, layer_curves, off_grid_shares
from gns_kan.model.matching import check_conditions, matched_dataset
from gns_kan.model.scoring import one_step_errors, one_step_predictions
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.dataset_rollout import costs, predict, rollout_errors
from gns_kan.rollout.monitor import RolloutMonitor, warn
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.ranks import Ranks

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
ENERGIES = ("kinetic", "potential")

FieldScores = dict[str, dict[str, FieldScore]]
"""For each predicted field that the truth has too: its "one_step" and its "rollout" score."""


@dataclass(frozen=True)
class Scene:
    """One trajectory's results."""

    truth: Trajectory
    positions: np.ndarray
    """[frames, particles, dim]: the true first frames, then the rollout. NaN where a particle is absent."""
    errors: np.ndarray
    """[frames - 6]: the mean squared position error of each predicted frame. NaN for one without particles."""
    curves: Diagnostics
    true_curves: Diagnostics
    figures: dict[str, float | None]
    """Those that do not follow from the curves."""
    warnings: list[str]
    fields: FieldScores

    def error(self, curve: str) -> np.ndarray | None:
        """[frames]: the distance between a curve and the truth's."""
        ours = getattr(self.curves, curve)
        true = getattr(self.true_curves, curve)
        return None if true is None else np.linalg.norm((ours - true).reshape(len(true), -1), axis=1)

    def metrics(self) -> dict[str, float | None]:
        """Those of the motion."""
        values: dict[str, float | None] = {}
        for curve in (*ENERGIES, "dissipated", "momentum", "runout", "height", "mass"):
            error = self.error(curve)
            frames = slice(-1, None) if curve in ("runout", "height") else slice(INITIAL_FRAMES, None)
            name = f"{curve}_energy_error" if curve in (*ENERGIES, "dissipated") else f"{curve}_error"
            values[name] = None if error is None else float(error[frames].mean())
        return self.figures | values


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: str
    gravity_note: str
    input_noise: float
    scenes: list[Scene]
    layers: list[LayerCurves]

    def __repr__(self) -> str:
        error = self.summary()["rollout_mse"]
        return f"<Evaluation of {len(self.scenes)} {self.split} trajectories: rollout MSE {error:.3e}; see summary()>"

    def summary(self) -> dict[str, Any]:
        """Each metric's mean over the trajectories that have it. Those of the fields are pooled over all values."""
        rows = [scene.metrics() for scene in self.scenes]
        columns = {name: [value for row in rows if (value := row[name]) is not None] for name in rows[0]}
        means = {name: float(np.mean(values)) if values else None for name, values in columns.items()}
        return means | _field_metrics(self.field_scores())

    def field_scores(self) -> FieldScores:
        """Pooled over the split."""
        scored = [scene.fields for scene in self.scenes if scene.fields]  # a scene may have no moving particles
        if not scored:
            return {}
        return {
            name: {kind: pooled([fields[name][kind] for fields in scored]) for kind in scores}
            for name, scores in scored[0].items()
        }

    def energy_errors(self) -> dict[str, dict[str, np.ndarray]]:
        """For each energy, `time`, and the `mean` and `p99` of its error over the rollouts, while all of them last."""
        scenes = [scene for scene in self.scenes if scene.curves.potential is not None] or self.scenes
        time = np.linspace(0, min(scene.curves.time[-1] for scene in scenes), 101)
        bands = {}
        for kind in ENERGIES:
            errors = [np.interp(time, s.curves.time, error) for s in scenes if (error := s.error(kind)) is not None]
            if errors:
                bands[kind] = {"time": time, "mean": np.mean(errors, axis=0), "p99": np.quantile(errors, 0.99, axis=0)}
        return bands

    def to_json(self) -> dict[str, Any]:
        def lists(curves: dict[str, Any]) -> dict[str, Any]:
            return {name: None if curve is None else curve.round(6).tolist() for name, curve in curves.items()}

        return self.summary() | {
            "format_version": FORMAT_VERSION,
            "split": self.split,
            "gravity": self.gravity_note,
            "input_noise": self.input_noise,
            "energy_errors": {kind: lists(band) for kind, band in self.energy_errors().items()},
            "off_grid": {layer.name: layer.off_grid for layer in self.layers},
            "trajectories": [
                {"run": scene.truth.run, "parameters": dict(scene.truth.parameters)}
                | scene.metrics()
                | _field_metrics(scene.fields)
                | {"warnings": scene.warnings}
                | {"curves": lists(vars(scene.curves)), "true_curves": lists(vars(scene.true_curves))}
                for scene in self.scenes
            ],
        }


def find_gravity(dataset: Dataset, split: str, given: list[float] | None) -> tuple[np.ndarray | None, str]:
    """Gravity per frame squared, or None; and a sentence on where it came from."""
    metadata = dataset.metadata
    origin = "from metadata.json"
    if given is not None:
        if len(given) != metadata.dim or not np.isfinite(given).all():
            raise InputError(f"--gravity is {given}, expected {metadata.dim} finite numbers")
        if metadata.dt is None:
            raise InputError(f"--gravity needs the field dt in {dataset.path / 'metadata.json'}")
        metadata = replace(metadata, gravity=given)
        origin = "from --gravity"
    elif metadata.gravity is None or metadata.dt is None:
        origin = "estimated from free flight"
    gravity = gravity_per_frame(dataset.split(split), metadata)
    left_out = "Potential energy is left out: "
    if gravity is None:
        return (None, f"{left_out}metadata.json lacks gravity or dt, and no free flight shows it. Pass --gravity.")
    if not has_floor(gravity, metadata):
        return None, f"{left_out}gravity is zero or acts along a periodic axis, so there is no floor."
    shown = ", ".join(f"{value:.4g}" for value in gravity / metadata.frame_time**2)
    return gravity, f"Gravity is ({shown}){'' if metadata.dt else ' per frame squared'}, {origin}."


def with_input_noise(truth: Trajectory, metadata: Metadata, share: float, seed: int) -> Trajectory:
    """With noise on the moving particles' first frames, `share` times their mean displacement per frame there."""
    positions = np.array(truth.positions)
    moving = truth.moving
    first = positions[:INITIAL_FRAMES, moving]
    moves = np.linalg.norm(velocities(first, metadata.box), axis=2)
    if not np.isnan(moves).all():
        std = share * np.nanmean(moves)
        positions[:INITIAL_FRAMES, moving] = np.random.default_rng(seed).normal(first, std)
    return replace(truth, positions=positions)


def evaluate(
    simulator: Simulator,
    dataset: Dataset,
    split: str = "test",
    gravity: list[float] | None = None,
    one_step_frames: int | None = None,
    input_noise: float = 0.0,
    ranks: Ranks | None = None,
) -> Evaluation:
    """Roll out every trajectory of the split; with `input_noise`, twice. `gravity` overrides the metadata's."""
    dataset = matched_dataset(dataset, simulator.calibration)
    metadata = dataset.metadata
    trajectories = dataset.split(split)
    per_frame, note = find_gravity(dataset, split, gravity)
    if gravity is not None:
        check_conditions(simulator.calibration, replace(metadata, gravity=gravity), "--gravity")
    log.info(note)

    def work(jobs: list[int]) -> list[Scene]:
        own = {job: trajectories[job] for job in jobs}
        return _scenes(simulator, own, metadata, per_frame, one_step_frames, input_noise)

    scenes: list[Any] = (ranks or Ranks()).map_balanced(work, costs(trajectories))
    for scene in scenes:
        warn(with_run(scene.truth.name, scene.truth), scene.warnings)
    layers = layer_curves(simulator, off_grid_shares(simulator, trajectories[:8], metadata))
    evaluation = Evaluation(dataset, split, note, input_noise, scenes, layers)
    _log_fields(simulator, evaluation)
    return evaluation


def _scenes(
    simulator: Simulator,
    numbered: dict[int, Trajectory],
    metadata: Metadata,
    per_frame: np.ndarray | None,
    one_step_frames: int | None,
    input_noise: float,
) -> list[Scene]:
    trajectories = list(numbered.values())
    errors = []
    one_step_scores = []
    with progress_bar("One step", total=len(trajectories)) as bar:
        for truth in trajectories:
            error, scores = _one_step(simulator, truth, metadata, one_step_frames)
            errors.append(error)
            one_step_scores.append(scores)
            bar.update()
    noisy_errors: list[Any] = [None] * len(trajectories)
    if input_noise:
        shaken = [with_input_noise(truth, metadata, input_noise, seed) for seed, truth in numbered.items()]
        noisy_errors = rollout_errors(simulator, shaken, metadata, "With input noise")

    scenes = []
    for index, monitor in enumerate(predict(simulator, trajectories, metadata)):
        truth = trajectories[index]
        true_positions = truth.positions[:]
        positions, rollout_scores = _rolled_out(monitor, truth)
        notes = monitor.notes()
        predicted = positions[INITIAL_FRAMES:]
        true = true_positions[INITIAL_FRAMES:]
        position_errors = np.array(list(frame_errors(predicted, true, metadata.box)))
        figures = {
            "rollout_mse": mean_error(position_errors),
            "one_step_mse": errors[index],
            "noisy_rollout_mse": noisy_errors[index],
            "wall_escapes": notes.wall_escapes,
            "wall_limit_hits": notes.wall_limit_hits,
            **_overlap_metrics(predicted, true, truth, metadata),
        }
        scene = Scene(
            truth=truth,
            positions=positions,
            errors=position_errors,
            curves=diagnose(positions, truth, metadata, per_frame),
            true_curves=diagnose(true_positions, truth, metadata, per_frame),
            figures=figures,
            warnings=notes.warnings,
            fields={
                name: {"one_step": score, "rollout": rollout_scores[name]}
                for name, score in one_step_scores[index].items()
                if name in rollout_scores
            },
        )
        scenes.append(scene)
    return scenes


def _one_step(
    simulator: Simulator, truth: Trajectory, metadata: Metadata, most_frames: int | None
) -> tuple[float, dict[str, FieldScore]]:
    """The one-step MSE, and the fields' scores."""
    truth = replace(truth, positions=truth.positions[:])  # or a stored frame would be read for each window that has it
    frames = len(truth.positions) - INITIAL_FRAMES
    scorer = FieldScorer(truth, min(frames, most_frames or frames))
    errors: list[float] = []
    for numbers, predicted in one_step_predictions(simulator, truth, metadata, most_frames):
        errors.extend(one_step_errors(predicted["positions"], truth, numbers, metadata))
        for row, number in enumerate(numbers):
            scorer.add(number, {name: values[row] for name, values in predicted.items()})
    return mean_error(errors), scorer.scores()


def _rolled_out(monitor: RolloutMonitor, truth: Trajectory) -> tuple[np.ndarray, dict[str, FieldScore]]:
    """The positions [frames, particles, dim], which begin with the true first frames, and the fields' scores."""
    positions = list(truth.positions[:INITIAL_FRAMES])
    scorer = FieldScorer(truth, len(truth.positions) - INITIAL_FRAMES)
    for number, frame in enumerate(monitor, start=INITIAL_FRAMES):
        positions.append(frame["positions"])
        scorer.add(number, frame)
    return np.stack(positions), scorer.scores()


def _overlap_metrics(
    predicted: np.ndarray, true: np.ndarray, grains: Trajectory, metadata: Metadata
) -> dict[str, float | None]:
    """Of the `predicted` and the `true` frames [frames, particles, dim]. None unless the `grains` have radii."""
    values = {}
    for prefix, frames in {"": predicted, "true_": true}.items():
        overlap = measure_overlap(frames, grains, metadata.box)
        values[f"{prefix}overlapping_pairs"] = None if overlap is None else overlap.pairs
        values[f"{prefix}overlapping_share"] = None if overlap is None else overlap.share
    return values


def _field_metrics(fields: FieldScores) -> dict[str, float | None]:
    """Under names such as `pressure_one_step_r2` and `pressure_rollout_rmse`."""
    values: dict[str, float | None] = {}
    for name, scores in fields.items():
        for kind, score in scores.items():
            values[f"{name}_{kind}_r2"] = score.r2
            values[f"{name}_{kind}_rmse"] = score.rmse
    return values


def _log_fields(simulator: Simulator, evaluation: Evaluation) -> None:
    fields = evaluation.field_scores()
    for field in simulator.predicted_fields:
        if field.name not in fields:
            log.info(
                "The data has no true %s, so its prediction is not scored", describe_fields({field.name: field.width})
            )
            continue
        one_step = fields[field.name]["one_step"]
        rollout = fields[field.name]["rollout"]
        log.info("%s: %s one step from the truth; %s along the rollout", field.name, one_step, rollout)
