"""Where a run starts: a new simulator calibrated on the data, or a checkpoint and its training state."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gns_kan.data.dataset import Dataset
from gns_kan.data.statistics import gravity_per_frame, wall_overshoot
from gns_kan.model import checkpoint, geoelements
from gns_kan.model.calibration import Calibration
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.train.settings import Recipe, Run

log = logging.getLogger(__name__)

NOISE_PER_ACCELERATION = 1.6
"""The default `noise_std`, over the root mean square of `acc_std`."""


def calibrate(dataset: Dataset, recipe: Recipe) -> Calibration:
    """What the recipe takes from the training split."""
    metadata, trajectories = dataset.metadata, dataset.split("train")
    gravity = gravity_per_frame(trajectories, metadata) if recipe.known_gravity else None
    if gravity is not None and (metadata.gravity is None or metadata.dt is None):
        log.info("Gravity, estimated from free flight: %s per frame squared", np.array2string(gravity, precision=3))
    noise_std = NOISE_PER_ACCELERATION * float(np.sqrt(np.mean(np.square(metadata.acc_std))))
    return Calibration(
        metadata=metadata,
        noise_std=noise_std if recipe.noise_std is None else recipe.noise_std,
        material_features=trajectories[0].material.shape[1],
        gravity=None if gravity is None else gravity.tolist(),
        wall_overshoot=wall_overshoot(trajectories, metadata).tolist() if recipe.wall_limit else None,
    )


def refuse_overwriting(run: Run, step: int = -1) -> None:
    """A run from `step` must not write over the checkpoints of a run that got further."""
    saved = checkpoint.saved_steps(Path(run.model_path))
    if saved and saved[-1] > step:
        raise InputError(
            f"{run.model_path} holds checkpoints up to step {saved[-1]}; "
            "go on from there with --model_file latest, or choose another --model_path"
        )


def starting_point(
    dataset: Dataset, architecture: Architecture, recipe: Recipe, run: Run
) -> tuple[Simulator, dict[str, Any] | None]:
    """The simulator to train, and the training state if the run is resumed."""
    torch.manual_seed(run.seed)
    simulator = Simulator(architecture, calibrate(dataset, recipe))
    if run.model_file is None:
        if run.train_state_file is not None:
            raise InputError("--train_state_file needs the --model_file that goes with it")
        refuse_overwriting(run)
        return simulator, None

    path = checkpoint.find(Path(run.model_path), run.model_file)
    content = checkpoint.read_torch(path)
    if geoelements.is_state_dict(content):
        raise InputError(f"{path} is a bare geoelements/gns state dict; training goes on from our checkpoints only")
    saved, step = checkpoint.restore(content, path), content["step"]
    refuse_overwriting(run, step)
    state_path = path.with_name(f"train_state-{step}.pt")
    if run.train_state_file not in (None, "latest"):
        state_path = checkpoint.find(Path(run.model_path), str(run.train_state_file), "train_state")
    state = checkpoint.read_torch(state_path)
    if state.get("step") != step or "optimizer" not in state:
        raise InputError(f"{state_path} is not the training state of {path}, which is at step {step}")

    before = _described(saved) | {"optimizer": state["recipe"]["optimizer"]}
    now = _described(simulator) | {"optimizer": recipe.optimizer}
    changes = [
        f"{key} was {before.get(key)}, is {now.get(key)}" for key in before | now if before.get(key) != now.get(key)
    ]
    if changes:
        raise InputError(f"{path} was trained with other data or settings: {'; '.join(changes)}")
    return saved, state


def _described(simulator: Simulator) -> dict[str, Any]:
    calibration = simulator.calibration.to_dict()
    calibration["known_gravity"] = calibration.pop("gravity")
    return calibration.pop("metadata") | calibration | asdict(simulator.architecture)
