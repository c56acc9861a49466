"""A simulator's errors and energies on one split of a dataset."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gns_kan.analysis.energy import Energies, normalised_energies
from gns_kan.data.dataset import Dataset
from gns_kan.data.statistics import gravity_per_frame, squared_error
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.scoring import one_step_mse
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.scenes import predict
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Scene:
    """One trajectory's results."""

    truth: Trajectory
    positions: np.ndarray
    """[frames, particles, dim]: the true first frames, then the rollout."""
    errors: np.ndarray
    """[frames - 6]: the mean squared position error of each predicted frame."""
    one_step_mse: float
    energies: Energies
    true_energies: Energies

    def metrics(self) -> dict[str, float | None]:
        """Energy errors are mean absolute differences of the normalised curves over the predicted frames."""
        values: dict[str, float | None] = {"rollout_mse": float(self.errors.mean()), "one_step_mse": self.one_step_mse}
        for kind in ("kinetic", "potential"):
            ours, true = getattr(self.energies, kind), getattr(self.true_energies, kind)
            values[f"{kind}_energy_error"] = (
                None if true is None else float(np.abs(ours - true)[INITIAL_FRAMES:].mean())
            )
        return values


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: str
    gravity_note: str
    scenes: list[Scene]

    def summary(self) -> dict[str, float | None]:
        """Each metric's mean over the trajectories that have it."""
        rows = [scene.metrics() for scene in self.scenes]
        columns = {name: [value for row in rows if (value := row[name]) is not None] for name in rows[0]}
        return {name: float(np.mean(values)) if values else None for name, values in columns.items()}

    def to_json(self) -> dict[str, Any]:
        def lists(energies: Energies) -> dict[str, Any]:
            return {name: None if curve is None else curve.round(6).tolist() for name, curve in vars(energies).items()}

        trajectories = [
            scene.metrics() | {"energies": lists(scene.energies), "true_energies": lists(scene.true_energies)}
            for scene in self.scenes
        ]
        about = {"format_version": FORMAT_VERSION, "split": self.split, "gravity": self.gravity_note}
        return self.summary() | about | {"trajectories": trajectories}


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
    if not gravity.any() or gravity[metadata.periodic].any():
        return None, f"{left_out}gravity is zero or acts along a periodic axis, so there is no floor."
    shown = ", ".join(f"{value:.4g}" for value in gravity / (metadata.dt or 1) ** 2)
    return gravity, f"Gravity is ({shown}){'' if metadata.dt else ' per frame squared'}, {origin}."


def evaluate(
    simulator: Simulator,
    dataset: Dataset,
    split: str = "test",
    gravity: list[float] | None = None,
    one_step_frames: int | None = None,
) -> Evaluation:
    """Roll out every trajectory of the split. `gravity` overrides the metadata's."""
    metadata, trajectories = dataset.metadata, dataset.split(split)
    per_frame, note = find_gravity(dataset, split, gravity)
    log.info(note)
    one_step_errors = []
    with progress_bar("One step", total=len(trajectories)) as bar:
        for truth in trajectories:
            one_step_errors.append(one_step_mse(simulator, truth, metadata, one_step_frames))
            bar.update()
    scenes, rollouts = [], predict(simulator, trajectories, metadata)
    for frames, truth, one_step in zip(rollouts, trajectories, one_step_errors, strict=True):
        positions = np.stack([*truth.positions[:INITIAL_FRAMES], *frames])
        errors = squared_error(positions, truth.positions, metadata.box)[INITIAL_FRAMES:]
        ours, true = positions[:, truth.moving], truth.positions[:, truth.moving]
        energies = (normalised_energies(each, true, metadata, per_frame) for each in (ours, true))
        scenes.append(Scene(truth, positions, errors, one_step, *energies))
    return Evaluation(dataset, split, note, scenes)
