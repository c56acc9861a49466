"""Where a run starts: at step 0, or at a checkpoint of the same run."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.batches import BatchSampler
from gns_kan.data.dataset import Dataset
from gns_kan.model import checkpoint, geoelements
from gns_kan.model.folder import find, saved_steps
from gns_kan.model.loading import load
from gns_kan.model.matching import MatchedDataset, check_fields, matching_stride
from gns_kan.model.settings import EARLIER_ARCHITECTURE, NETWORK_SETTINGS, Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.train.calibrate import calibrated_simulator, fine_tuned_simulator, validate_dataset
from gns_kan.train.checksums import trajectories_checksum
from gns_kan.train.outside_forces import DECIDED_BY_DATA, SYMMETRIES
from gns_kan.train.plan import TrainingPlan
from gns_kan.train.settings import Recipe, Run, earlier_settings
from gns_kan.train.stages import with_feasible_stages
from gns_kan.train.validation import ValidationHistory, validation_history

log = logging.getLogger(__name__)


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
    recipe: Recipe
    """The plan's, as far as the data and the run's beginning allow it."""
    run: Run

    @property
    def frame_stride(self) -> int:
        return self.identity["frame_stride"]

    def sampler(self, simulator: Simulator, dataset: Dataset) -> BatchSampler:
        samples = simulator.samples(dataset.split("train"), self.identity["noise_std"])
        return BatchSampler(samples, self.identity["seed"], self.repeats)


def starting_point(plan: TrainingPlan, dataset_at: Callable[[int], Dataset]) -> ResumeState:
    """`dataset_at` opens the data at a frame stride."""
    recipe = plan.recipe
    run = plan.run
    given = plan.given
    saved = _saved(run)
    if saved and "static_friction" not in saved.state["identity"]:  # which came together with the two stages
        recipe, run = earlier_settings(given)
    stride = recipe.frame_stride
    trained = plan.initial_simulator
    if run.init_from and not saved and trained is None:
        bare_settings = {name: given.get(name) for name in ("edge_update", "noise_std", "activation")}
        trained = load(run.init_from, dataset_at(stride), **bare_settings)
    if trained is not None and (trained.architecture.network == "grid_graph") != (given.get("preset") == "fast"):
        preset = "fast" if trained.architecture.network == "grid_graph" else "small or base"
        raise InputError(f"{run.init_from} has the network {trained.architecture.network}; pass --preset {preset}")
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
        simulator = calibrated_simulator(dataset, plan.architecture, recipe, run.seed, given)
    identity = dataset.metadata.to_dict() | asdict(simulator.architecture)
    identity["the training data's checksum"] = trajectories_checksum(dataset.split("train"), dataset.metadata)
    identity["the set of output fields"] = dataset.split("train")[0].field_widths or None
    identity |= {name: getattr(recipe, name) for name in ("optimizer", "known_gravity", "wall_limit")}
    if plan.optimizer is not None:
        identity["optimizer"] = "a custom one"
    identity |= {"frame_stride": stride, "seed": run.seed, "init_from": run.init_from}
    identity["noise_std"] = simulator.calibration.noise_std if recipe.noise_std is None else recipe.noise_std
    if saved:
        _refuse_other_run(saved, identity | _requested_architecture(plan, saved.state["identity"]))
        identity = saved.state["identity"]
        if "soap_refresh" in given:  # or else the run keeps its own
            for group in saved.state["optimizer"]["param_groups"]:
                group["refresh"] = recipe.soap_refresh

    matched = MatchedDataset(dataset, simulator.calibration, learning=True)
    check_fields(simulator.calibration, matched.split("train")[0])
    requested = "unroll_steps" in given or "one_step_share" in given
    recipe = with_feasible_stages(recipe, requested, plan.loss is not None, matched.split("train"), simulator)
    _refuse_brief_particles(matched, simulator, recipe)
    samples = simulator.samples(matched.split("train"), identity["noise_std"])
    repeats = samples.impact_repeats() if recipe.favour_impacts else 1
    model = saved.model if saved else checkpoint.contents(simulator)
    validation = validation_history(matched, simulator, run, model["step"])
    return ResumeState(model, saved.state if saved else None, identity, validation, repeats, recipe, run)


def _refuse_brief_particles(dataset: Dataset, simulator: Simulator, recipe: Recipe) -> None:
    """Training on rollouts has a loss only on particles that outlast a segment."""
    frames = simulator.history + recipe.unroll_steps * simulator.frames_per_step
    if not any(trajectory.counts(frames, moving=True).any() for trajectory in dataset.split("train")):
        flags = "--unroll_steps or --frames_per_step" if simulator.frames_per_step > 1 else "--unroll_steps"
        raise InputError(
            f"{dataset.path}: no moving particle stays for the {frames} frames that training on rollouts takes; "
            f"lower {flags}"
        )


def _requested_architecture(plan: TrainingPlan, before: Mapping[str, Any]) -> dict[str, Any]:
    """The part of the architecture that the flags decide. The rest came from the data or from `--init_from`."""
    requested = asdict(plan.architecture)
    for name in EARLIER_ARCHITECTURE:
        if name not in before and name not in plan.given:
            del requested[name]
    if plan.run.init_from:
        chosen = {*plan.given, "use_kan"} if "updater" in plan.given else set(plan.given)
        requested = {name: value for name, value in requested.items() if name in chosen}
    if "position_input" not in before:  # a run of format version 1, in which the data overrode even what was given
        requested = {name: value for name, value in requested.items() if not (name in SYMMETRIES and value)}
        return requested | {"position_input": plan.architecture.position_input or None}
    return {name: value for name, value in requested.items() if name in plan.given or name not in DECIDED_BY_DATA}


def _refuse_other_run(saved: Saved, identity: Mapping[str, Any]) -> None:
    unnamed = {name: getattr(Architecture, name) for name in ("network", *NETWORK_SETTINGS["grid_graph"])}
    before = unnamed | EARLIER_ARCHITECTURE | saved.state["identity"]  # older runs do not name those
    keys = [key for key in before | identity if before.get(key) != identity.get(key)]
    if changes := "; ".join(f"{key} was {before.get(key)}, is {identity.get(key)}" for key in keys):
        raise different_run(saved.path, changes)


def different_run(model_file: Path, changes: str) -> InputError:
    """The refusal to go on from `model_file` with other settings."""
    return InputError(
        f"{model_file} is of a different run: {changes}. "
        f"Choose another --model_path; with --init_from {model_file} the new run starts from these weights"
    )


def _saved(run: Run) -> Saved | None:
    """The model file and the training state to go on from, if there are any."""
    folder = Path(run.model_path)
    saved = saved_steps(folder)
    name = run.model_file or "latest"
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
    step = model["step"]
    state_path = path.with_name(f"train_state-{step}.pt")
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
