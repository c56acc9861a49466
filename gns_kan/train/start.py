"""Where a run starts: at step 0, or at a checkpoint of the same run."""

import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.batches import BatchSampler
from gns_kan.data.dataset import Dataset
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import survey
from gns_kan.model import checkpoint, geoelements
from gns_kan.model.folder import best_step, find, saved_steps, validation_checksum, validation_errors
from gns_kan.model.loading import load
from gns_kan.model.matching import MatchedDataset, check_fields, check_trajectories, matching_stride
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.archives import intact
from gns_kan.runtime.errors import InputError
from gns_kan.train.calibrate import fine_tuned_simulator, new_simulator, validate_dataset
from gns_kan.train.outside_forces import DECIDED_BY_DATA, SYMMETRIES
from gns_kan.train.settings import Recipe, Run

log = logging.getLogger(__name__)


class ValidationHistory(NamedTuple):
    trajectories: list[int]
    """Those of the valid split to roll out."""
    checksum: int | None
    """Of those trajectories."""
    errors: dict[int, float]
    """The rollout MSE of each step that was validated before this start."""
    doubtful_best: dict[str, Any] | None = None
    """If `errors` may be of other trajectories: the model file that was best on those, to be validated again."""


class Saved(NamedTuple):
    path: Path
    model: dict[str, Any]
    state: dict[str, Any]


@dataclass(frozen=True)
class ResumeState:
    """Rank 0 works this out and sends it to the others, so only it reads the run's folder and all of the data."""

    model: dict[str, Any]
    """As in a model file."""
    state: dict[str, Any] | None
    identity: dict[str, Any]
    """What a run must share with a checkpoint to go on from it."""
    validation: ValidationHistory
    repeats: np.ndarray | int

    @property
    def frame_stride(self) -> int:
        return self.identity["frame_stride"]

    def sampler(self, simulator: Simulator, dataset: Dataset) -> BatchSampler:
        samples = simulator.samples(dataset.split("train"), self.identity["noise_std"])
        return BatchSampler(samples, self.identity["seed"], self.repeats)


def starting_point(
    dataset_at: Callable[[int], Dataset], architecture: Architecture, recipe: Recipe, run: Run, given: Mapping[str, Any]
) -> ResumeState:
    """`dataset_at` opens the data at a frame stride. `given` has the settings that the user chose."""
    saved = _saved(run)
    stride = recipe.frame_stride
    trained = None
    if run.init_from and not saved:
        bare_settings = {name: given.get(name) for name in ("edge_update", "noise_std", "activation")}
        trained = load(run.init_from, dataset_at(stride), **bare_settings)
    if run.init_from and "frame_stride" not in given:
        if saved:
            stride = saved.state["identity"]["frame_stride"]
        elif trained:
            stride = matching_stride(dataset_at(1), trained.calibration)
    dataset = dataset_at(stride)
    validate_dataset(dataset, recipe)

    if saved:
        simulator = checkpoint.restore(saved.model, saved.path)
    elif trained:
        simulator = fine_tuned_simulator(dataset, trained, str(run.init_from), recipe, run.seed, given)
    else:
        simulator = new_simulator(dataset, architecture, recipe, run.seed, given)
    identity = dataset.metadata.to_dict() | asdict(simulator.architecture)
    identity["the training data's checksum"] = _checksum(dataset.split("train"), dataset)
    identity |= {name: getattr(recipe, name) for name in ("optimizer", "known_gravity", "wall_limit")}
    identity |= {"frame_stride": stride, "seed": run.seed, "init_from": run.init_from}
    identity["noise_std"] = simulator.calibration.noise_std if recipe.noise_std is None else recipe.noise_std
    if saved:
        _refuse_other_run(saved, identity | _asked_for(architecture, saved.state["identity"], run, given))
        identity = saved.state["identity"]
        if "soap_refresh" in given:  # or else the run keeps its own
            for group in saved.state["optimizer"]["param_groups"]:
                group["refresh"] = recipe.soap_refresh

    matched = MatchedDataset(dataset, simulator.calibration, learning=True)
    check_fields(simulator.calibration, matched.split("train")[0])
    samples = simulator.samples(matched.split("train"), identity["noise_std"])
    repeats = samples.impact_repeats() if recipe.favour_impacts else 1
    model = saved.model if saved else checkpoint.contents(simulator)
    validation = _validation_history(matched, simulator, run, model["step"])
    return ResumeState(model, saved.state if saved else None, identity, validation, repeats)


def _checksum(trajectories: Sequence[Trajectory], dataset: Dataset) -> int:
    checksum = 0
    for trajectory, found in zip(trajectories, survey(trajectories, dataset.metadata.box), strict=True):
        for array in (found.centre, found.velocity, trajectory.particle_types, trajectory.material):
            checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _asked_for(
    architecture: Architecture, before: Mapping[str, Any], run: Run, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The part of the architecture that the command decides. The rest came from the data or from `--init_from`."""
    asked = {name: value for name, value in asdict(architecture).items() if name in given or not run.init_from}
    if "position_input" not in before:  # a run of format version 1, in which the data overrode even what was given
        asked = {name: value for name, value in asked.items() if not (name in SYMMETRIES and value)}
        return asked | {"position_input": architecture.position_input or None}
    return {name: value for name, value in asked.items() if name in given or name not in DECIDED_BY_DATA}


def _refuse_other_run(saved: Saved, identity: Mapping[str, Any]) -> None:
    before = {"network": Architecture.network} | saved.state["identity"]  # which format version 1 does not name
    keys = [key for key in before | identity if before.get(key) != identity.get(key)]
    if changes := "; ".join(f"{key} was {before.get(key)}, is {identity.get(key)}" for key in keys):
        raise InputError(
            f"{saved.path} is of a different run: {changes}. "
            f"Choose another --model_path; with --init_from {saved.path} the new run starts from these weights"
        )


def _validation_history(dataset: MatchedDataset, simulator: Simulator, run: Run, step: int) -> ValidationHistory:
    folder = Path(run.model_path)
    errors = {earlier: error for earlier, error in validation_errors(folder).items() if earlier <= step}
    chosen = _validation_trajectories(dataset, simulator, run)
    if not chosen:
        return ValidationHistory([], validation_checksum(folder), errors)
    checksum = _checksum([dataset.split("valid")[index] for index in chosen], dataset)
    if checksum == validation_checksum(folder):
        return ValidationHistory(chosen, checksum, errors)
    best = best_step(folder)
    if best not in errors or not intact(folder / f"model-{best}.pt"):
        return ValidationHistory(chosen, checksum, {})
    return ValidationHistory(chosen, checksum, errors, checkpoint.read(folder / f"model-{best}.pt"))


def _validation_trajectories(dataset: MatchedDataset, simulator: Simulator, run: Run) -> list[int]:
    """The first of the valid split, without any that the model could not be used on."""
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


def _saved(run: Run) -> Saved | None:
    """The model file and the training state to go on from, if there are any."""
    folder = Path(run.model_path)
    saved, name = saved_steps(folder), run.model_file or "latest"
    if run.model_file is None and run.train_state_file not in (None, "latest"):
        raise InputError("--train_state_file needs the --model_file that goes with it")
    if name == "latest" and not saved:
        if run.model_file:
            log.info("%s holds no checkpoints yet, so the run starts at step 0", folder)
        return None

    path = find(folder, name, with_state=True)
    model = checkpoint.read(path)
    if geoelements.is_state_dict(model):
        raise InputError(f"{path} is a geoelements/gns file; train on with --init_from {path} and a new --model_path")
    checkpoint.restore(model, path)
    step, state_path = model["step"], path.with_name(f"train_state-{model['step']}.pt")
    if name != "latest" and saved and saved[-1] > step:
        raise InputError(
            f"{folder} holds checkpoints up to step {saved[-1]}; "
            "go on from there with --model_file latest, or choose another --model_path"
        )
    if run.train_state_file not in (None, "latest"):
        state_path = find(folder, str(run.train_state_file))
    state = checkpoint.read(state_path)
    if state.get("step") != step or not {"optimizer", "identity"} <= set(state):
        raise InputError(f"{state_path} is not the training state of {path}, which is at step {step}")
    log.info("Going on from %s", path)
    return Saved(path, model, state)
