"""Where a run starts: at step 0, or at a checkpoint of the same run."""

import logging
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.batches import Order
from gns_kan.data.dataset import Dataset
from gns_kan.data.samples import Samples
from gns_kan.data.survey import survey
from gns_kan.model import checkpoint, geoelements
from gns_kan.model.folder import find, saved_steps, validation_errors
from gns_kan.model.simulator import Simulator
from gns_kan.runtime import archives
from gns_kan.runtime.errors import InputError
from gns_kan.train.settings import Recipe, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Rank 0 works this out and sends it to the others, so only it reads the run's folder and all of the data."""

    model: dict[str, Any]
    """As in a model file."""
    state: dict[str, Any] | None
    identity: dict[str, Any]
    """What a run must share with a checkpoint to go on from it."""
    validation_errors: dict[int, float]
    sampling: dict[str, Any]
    """The arguments of `Samples`, after the trajectories."""
    repeats: np.ndarray | int

    def order(self, dataset: Dataset) -> Order:
        return Order(Samples(dataset.split("train"), **self.sampling), self.identity["seed"], self.repeats)


def starting_point(dataset: Dataset, simulator: Simulator, recipe: Recipe, run: Run) -> Start:
    """`simulator` is the run's at step 0."""
    calibration, trajectories = simulator.calibration, dataset.split("train")
    noise_std = calibration.noise_std if recipe.noise_std is None else recipe.noise_std
    sampling: dict[str, Any] = {"metadata": calibration.metadata, "history": simulator.history, "noise_std": noise_std}
    sampling["coarse"] = simulator.coarse is not None
    repeats = Samples(trajectories, **sampling).impact_repeats() if recipe.favour_impacts else 1

    checksum = 0
    for trajectory, found in zip(trajectories, survey(trajectories, dataset.metadata.box), strict=True):
        for array in (found.centre, found.velocity, trajectory.particle_types, trajectory.material):
            checksum = zlib.crc32(array.tobytes(), checksum)
    identity = dataset.metadata.to_dict() | asdict(simulator.architecture) | {"the training data's checksum": checksum}
    identity |= {name: getattr(recipe, name) for name in ("optimizer", "frame_stride", "known_gravity", "wall_limit")}
    identity |= {"noise_std": noise_std, "seed": run.seed, "init_from": run.init_from}

    model, state = _resumed(run, identity) or (checkpoint.contents(simulator), None)
    errors = validation_errors(Path(run.model_path))
    errors = {step: error for step, error in errors.items() if step <= model["step"]}
    return Start(model, state, identity, errors, sampling, repeats)


def _resumed(run: Run, identity: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The contents of the model file and the training state to go on from, if there are any."""
    folder = Path(run.model_path)
    saved, name = saved_steps(folder), run.model_file or "latest"
    if run.model_file is None and run.train_state_file not in (None, "latest"):
        raise InputError("--train_state_file needs the --model_file that goes with it")
    if name == "latest" and not saved:
        if run.model_file:
            log.info("%s holds no checkpoints yet, so the run starts at step 0", folder)
        return None

    path = find(folder, name, with_state=True)
    model = archives.read_torch(path)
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
    state = archives.read_torch(state_path)
    if state.get("step") != step or not {"optimizer", "identity"} <= set(state):
        raise InputError(f"{state_path} is not the training state of {path}, which is at step {step}")
    before = state["identity"]
    keys = [key for key in before | identity if before.get(key) != identity.get(key)]
    if changes := "; ".join(f"{key} was {before.get(key)}, is {identity.get(key)}" for key in keys):
        raise InputError(
            f"{path} is of a different run: {changes}. "
            f"Choose another --model_path; with --init_from {path} the new run starts from these weights"
        )
    return model, state
