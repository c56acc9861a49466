"""A simulator's errors and diagnostics on one split of a dataset."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gns_kan.data.dataset import Dataset
from gns_kan.data.energy import has_floor
from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import gravity_per_frame, squared_error, velocities
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.evaluation.diagnostics import Diagnostics, diagnose
from gns_kan.evaluation.splines import LayerCurves, layer_curves, off_grid_shares
from gns_kan.model.matching import check_conditions, matched_dataset
from gns_kan.model.scoring import one_step_mse
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.dataset_rollout import costs, predict, rollout_errors
from gns_kan.rollout.monitor import warn
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.ranks import Ranks

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
ENERGIES = ("kinetic", "potential")


@dataclass(frozen=True)
class Scene:
    """One trajectory's results."""

    truth: Trajectory
    positions: np.ndarray
    """[frames, particles, dim]: the true first frames, then the rollout."""
    errors: np.ndarray
    """[frames - 6]: the mean squared position error of each predicted frame."""
    curves: Diagnostics
    true_curves: Diagnostics
    figures: dict[str, float | None]
    """Those that do not follow from the curves."""
    warnings: list[str]

    def error(self, curve: str) -> np.ndarray | None:
        """[frames]: the distance between a curve and the truth's."""
        ours, true = getattr(self.curves, curve), getattr(self.true_curves, curve)
        return None if true is None else np.linalg.norm((ours - true).reshape(len(true), -1), axis=1)

    def metrics(self) -> dict[str, float | None]:
        values: dict[str, float | None] = {"rollout_mse": float(self.errors.mean())}
        for curve in (*ENERGIES, "dissipated", "momentum", "runout", "height"):
            error = self.error(curve)
            frames = slice(-1, None) if curve in ("runout", "height") else slice(INITIAL_FRAMES, None)
            name = f"{curve}_energy_error" if curve in (*ENERGIES, "dissipated") else f"{curve}_error"
            values[name] = None if error is None else float(error[frames].mean())
        return values | self.figures


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: str
    gravity_note: str
    input_noise: float
    scenes: list[Scene]
    layers: list[LayerCurves]

    def summary(self) -> dict[str, Any]:
        """Each metric's mean over the trajectories that have it."""
        rows = [scene.metrics() for scene in self.scenes]
        columns = {name: [value for row in rows if (value := row[name]) is not None] for name in rows[0]}
        return {name: float(np.mean(values)) if values else None for name, values in columns.items()}

    def energy_errors(self) -> dict[str, dict[str, np.ndarray]]:
        """For each energy, `time`, and the `mean` and `p99` of its error over the rollouts, while all of them last."""
        scenes = [scene for scene in self.scenes if scene.curves.potential is not None] or self.scenes
        time, bands = np.linspace(0, min(scene.curves.time[-1] for scene in scenes), 101), {}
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
                each.metrics()
                | {"warnings": each.warnings}
                | {"curves": lists(vars(each.curves)), "true_curves": lists(vars(each.true_curves))}
                for each in self.scenes
            ],
        }


def find_gravity(dataset: Dataset, split: str, given: list[float] | None) -> tuple[np.ndarray | None, str]:
    """Gravity per frame squared, or None; and a sentence on where it came from."""
    metadata, origin = dataset.metadata, "from metadata.json"
    if given is not None:
        if len(given) != metadata.dim or not np.isfinite(given).all():
            raise InputError(f"--gravity is {given}, expected {metadata.dim} finite numbers")
        if metadata.dt is None:
            raise InputError(f"--gravity needs the field dt in {dataset.path / 'metadata.json'}")
        metadata, origin = replace(metadata, gravity=given), "from --gravity"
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
    positions, moving = np.array(truth.positions), truth.moving
    if moving.any():
        first = positions[:INITIAL_FRAMES, moving]
        std = share * np.linalg.norm(velocities(first, metadata.box), axis=2).mean()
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
    metadata, trajectories = dataset.metadata, dataset.split(split)
    per_frame, note = find_gravity(dataset, split, gravity)
    if gravity is not None:
        check_conditions(simulator.calibration, replace(metadata, gravity=gravity), "--gravity")
    log.info(note)

    def work(jobs: list[int]) -> list[Scene]:
        own = {job: trajectories[job] for job in jobs}
        return _scenes(simulator, own, metadata, per_frame, one_step_frames, input_noise)

    scenes: list[Any] = (ranks or Ranks()).map_balanced(work, costs(trajectories))
    for scene in scenes:
        warn(scene.truth.name, scene.warnings)
    layers = layer_curves(simulator, off_grid_shares(simulator, trajectories[:8], metadata))
    return Evaluation(dataset, split, note, input_noise, scenes, layers)


def _scenes(
    simulator: Simulator,
    numbered: dict[int, Trajectory],
    metadata: Metadata,
    per_frame: np.ndarray | None,
    one_step_frames: int | None,
    input_noise: float,
) -> list[Scene]:
    trajectories = list(numbered.values())
    figures: list[dict[str, Any]] = []
    with progress_bar("One step", total=len(trajectories)) as bar:
        for truth in trajectories:
            figures.append({"one_step_mse": one_step_mse(simulator, truth, metadata, one_step_frames)})
            bar.update()
    noisy: list[Any] = [None] * len(trajectories)
    if input_noise:
        shaken = [with_input_noise(each, metadata, input_noise, seed) for seed, each in numbered.items()]
        noisy = rollout_errors(simulator, shaken, metadata, "With input noise")
    scenes, rollouts = [], predict(simulator, trajectories, metadata)
    for watch, truth, own, noisy_mse in zip(rollouts, trajectories, figures, noisy, strict=True):
        positions = np.stack([*truth.positions[:INITIAL_FRAMES], *watch.positions()])
        notes = watch.notes()
        own |= {"noisy_rollout_mse": noisy_mse}
        own |= {"wall_escapes": notes.wall_escapes, "wall_limit_hits": notes.wall_limit_hits}
        errors = squared_error(positions, truth.positions[:], metadata.box)[INITIAL_FRAMES:]
        curves, true_curves = (diagnose(each, truth, metadata, per_frame) for each in (positions, truth.positions[:]))
        scenes.append(Scene(truth, positions, errors, curves, true_curves, own, notes.warnings))
    return scenes
