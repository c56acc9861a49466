"""Validation during training: rollouts that the ranks share, and the record of their errors."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gns_kan.data.dataset import Dataset
from gns_kan.data.trajectory import INITIAL_FRAMES
from gns_kan.evaluation.interface import evaluation_mode
from gns_kan.evaluation.splines import off_grid_shares
from gns_kan.model import checkpoint
from gns_kan.model.folder import best_step, validation_checksum, validation_errors, write_validation_errors
from gns_kan.model.matching import check_trajectories
from gns_kan.model.scoring import one_step_mse
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.dataset_rollout import costs, predict, rollout_mse
from gns_kan.runtime.archives import intact
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.signals import StopRequest
from gns_kan.train.board import Board
from gns_kan.train.checksums import trajectories_checksum
from gns_kan.train.settings import Run

log = logging.getLogger(__name__)

PICTURES = 4
"""TensorBoard shows the rollouts of this many trajectories."""


class ValidationHistory(NamedTuple):
    """What a run knows of its validation when it starts."""

    trajectories: list[int]
    """The indices of those in the valid split that are rolled out."""
    checksum: int | None
    """The checksum of those trajectories."""
    errors: dict[int, float]
    """The rollout MSE of each step that was validated before this start."""
    doubtful_best: dict[str, Any] | None = None
    """If `errors` may be of other trajectories: the model file that was best on those, to be validated again."""


class Result(NamedTuple):
    """The validation of one trajectory."""

    rollout_mse: float
    one_step_mse: float
    wall_limit_hits: int
    picture: np.ndarray | None
    """[3, height, width]."""


def mean_error(results: Sequence[Result]) -> float:
    """The rollout MSE by which checkpoints are compared."""
    return float(np.mean([result.rollout_mse for result in results]))


class Validator:
    """Validates a run's simulator. Every rank has the same `errors`, and rank 0 writes them to the run's folder."""

    def __init__(
        self, dataset: Dataset, history: ValidationHistory, folder: Path, ranks: Ranks, stop_request: StopRequest
    ) -> None:
        self.trajectories = [dataset.split("valid")[index] for index in history.trajectories]
        self.metadata = dataset.metadata
        self.history = history
        self.folder = folder
        self.ranks = ranks
        self.stop_request = stop_request
        self.errors = {} if history.doubtful_best else history.errors

    def lacks(self, step: int) -> bool:
        """Whether `step` can be validated, and has not been yet."""
        return bool(self.trajectories) and step > 0 and step not in self.errors

    def roll_out(self, simulator: Simulator) -> list[Result] | None:
        """The same results on all ranks, or None if a signal cut the work short."""
        with evaluation_mode(simulator):
            found = self.ranks.map_balanced(lambda jobs: self._results(simulator, jobs), costs(self.trajectories))
        results = [result for result in found if result]
        return results if len(results) == len(found) else None

    def record(self, step: int, results: Sequence[Result], simulator: Simulator, board: Board | None) -> None:
        """All ranks call this. Only rank 0 has a `board`."""
        self.errors[step] = mean_error(results)

        def write() -> None:
            assert board
            names = "rollout_mse", "one_step_mse", "wall_limit_hits"
            means = {name: np.mean([getattr(result, name) for result in results]) for name in names}
            board.scalars(step, "valid", means)
            for index, result in enumerate(results):
                if result.picture is not None:
                    board.image(step, f"valid/rollout_{index}", result.picture)
            board.scalars(step, "off_grid", off_grid_shares(simulator, self.trajectories[:4], self.metadata))
            board.flush()
            self.write_errors()

        self.ranks.on_leader(write)

    def write_errors(self) -> None:
        write_validation_errors(self.folder, self.errors, self.history.checksum)

    def confirm_earlier_errors(self, device: torch.device) -> bool:
        """If the data may have changed, keep the earlier errors only if the best model repeats its own.

        Returns False if a signal cut this short.
        """
        if not (model := self.history.doubtful_best):
            return True
        results = self.roll_out(checkpoint.restore(model, self.folder).to(device))
        if results is None:
            return False
        step = model["step"]
        error = mean_error(results)
        if math.isclose(error, self.history.errors[step], rel_tol=1e-2):
            self.errors = self.history.errors
        else:
            self.errors = {step: error}
            log.warning(
                "The validation data has changed: step %d, the best so far, now has a rollout MSE of %.3e and not "
                "%.3e. --model_file best chooses among it and what is validated from here on",
                step,
                error,
                self.history.errors[step],
            )
        self.ranks.on_leader(self.write_errors)
        return True

    def _results(self, simulator: Simulator, jobs: list[int]) -> list[Result]:
        """The results of the trajectories with those indices, as far as they get before a signal."""
        from torch.utils.tensorboard._utils import figure_to_image

        from gns_kan.pictures.figures import snapshots  # matplotlib would add to the time until the first step

        metadata = self.metadata
        results = []
        with self.stop_request.interruptible():
            rollouts = predict(simulator, [self.trajectories[job] for job in jobs], metadata, "Validation")
            for monitor, job in zip(rollouts, jobs, strict=True):
                frames = np.stack(list(monitor.positions()))
                truth = self.trajectories[job]
                model = replace(truth, positions=np.concatenate([truth.positions[:INITIAL_FRAMES], frames]))
                rows = {"Truth": truth, "Model": model}
                result = Result(
                    rollout_mse=rollout_mse(frames, truth, metadata),
                    one_step_mse=one_step_mse(simulator, truth, metadata, most_frames=10),
                    wall_limit_hits=monitor.notes().wall_limit_hits,
                    picture=figure_to_image(snapshots(rows, metadata), close=False) if job < PICTURES else None,
                )
                results.append(result)
        return results


def validation_history(dataset: Dataset, simulator: Simulator, run: Run, step: int) -> ValidationHistory:
    """For a run that starts at `step`. The `dataset` is matched to the simulator."""
    folder = Path(run.model_path)
    errors = {earlier: error for earlier, error in validation_errors(folder).items() if earlier <= step}
    chosen = _usable_trajectories(dataset, simulator, run)
    if not chosen:
        return ValidationHistory([], validation_checksum(folder), errors)
    checksum = trajectories_checksum([dataset.split("valid")[index] for index in chosen], dataset.metadata)
    if checksum == validation_checksum(folder):
        return ValidationHistory(chosen, checksum, errors)
    best = best_step(folder)
    if best not in errors or not intact(folder / f"model-{best}.pt"):
        return ValidationHistory(chosen, checksum, {})
    return ValidationHistory(chosen, checksum, errors, checkpoint.read(folder / f"model-{best}.pt"))


def _usable_trajectories(dataset: Dataset, simulator: Simulator, run: Run) -> list[int]:
    """The indices of the first trajectories of the valid split, without any that the model could not be used on."""
    if run.validation_interval == 0:
        return []
    if not dataset.has("valid"):
        log.info("%s has no valid split, so there is no validation", dataset.path)
        return []
    chosen = []
    for index, trajectory in enumerate(dataset.split("valid")[: run.validation_rollouts]):
        try:
            check_trajectories(simulator.calibration, [trajectory], dataset.metadata)
            chosen.append(index)
        except InputError as error:
            log.warning("Warning: left out of validation: %s", error)
    return chosen
