"""The simulator that a run begins with: a new one calibrated on the data, or a trained one to fine-tune."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gns_kan.data.checks import findings
from gns_kan.data.dataset import Dataset
from gns_kan.data.extent import measure_extent
from gns_kan.data.metadata import STATISTICS
from gns_kan.data.neighbours import particle_spacing
from gns_kan.data.statistics import gravity_per_frame, has_outside_forces, motion_statistics
from gns_kan.model.calibration import Calibration
from gns_kan.model.loading import load
from gns_kan.model.scoring import check_fit
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.archives import with_weights
from gns_kan.runtime.errors import InputError
from gns_kan.train.settings import Recipe

log = logging.getLogger(__name__)

NOISE_PER_ACCELERATION = 3.0
"""The default `noise_std`, over the root mean square of `acc_std`."""


def vet(dataset: Dataset, recipe: Recipe) -> None:
    """Give the dataset's metadata what the recipe overrides, and stop at what would waste the run."""
    trajectories, changes = dataset.split("train"), dict[str, Any]({"radius": recipe.radius or dataset.metadata.radius})
    if recipe.recompute_statistics or dataset.frame_stride > 1:
        changes |= motion_statistics(trajectories, dataset.metadata.box)
    dataset.metadata = replace(dataset.metadata, **changes)
    for finding in findings(trajectories, dataset.metadata):
        if finding.fatal:
            raise InputError(f"{dataset.path}: {finding.text}")
        log.warning("Warning: %s: %s", dataset.path, finding.text)


def calibrate(dataset: Dataset, recipe: Recipe) -> Calibration:
    """What the recipe takes from the training split."""
    metadata, trajectories = dataset.metadata, dataset.split("train")
    gravity = gravity_per_frame(trajectories, metadata)
    if gravity is not None and (metadata.gravity is None or metadata.dt is None):
        log.info("Gravity, estimated from free flight: %s per frame squared", np.array2string(gravity, precision=3))
    noise_std = NOISE_PER_ACCELERATION * float(np.sqrt(np.mean(np.square(metadata.acc_std))))
    return Calibration(
        metadata=replace(metadata, spacing=metadata.spacing or particle_spacing(trajectories)),
        noise_std=noise_std if recipe.noise_std is None else recipe.noise_std,
        material_features=trajectories[0].material.shape[1],
        frame_stride=dataset.frame_stride,
        gravity=None if gravity is None else gravity.tolist(),
        known_gravity=recipe.known_gravity and gravity is not None,
        extent=measure_extent(trajectories, metadata, gravity),
        wall_limit=recipe.wall_limit,
    )


def new_simulator(dataset: Dataset, architecture: Architecture, recipe: Recipe, seed: int) -> Simulator:
    """With the symmetries in `architecture` that the data does not contradict."""
    trajectories, metadata = dataset.split("train"), dataset.metadata
    if architecture.pair_forces and any(each.weights.std() > 0.1 for each in trajectories if each.moving.any()):
        log.info("The particles' masses differ, so their accelerations are not equal and opposite: no pair forces")
        architecture = replace(architecture, pair_forces=False)
    if (architecture.pair_forces or architecture.galilean) and has_outside_forces(trajectories, metadata):
        log.info("Far from walls the data shows forces other than gravity: no pair forces, and own velocities are seen")
        architecture = replace(architecture, pair_forces=False, galilean=False)
    torch.manual_seed(seed)
    return Simulator(architecture, calibrate(dataset, recipe))


def fine_tuned_simulator(dataset: Dataset, path: str, recipe: Recipe, given: dict[str, Any]) -> Simulator:
    """The file's network, radius and scaling, so that it starts as it was; walls, gravity and extent are the data's."""
    trained = load(path, dataset, **{name: given.get(name) for name in ("edge_update", "noise_std", "activation")})
    for name, value in vars(trained.architecture).items():
        if given.get(name, value) != value:
            raise InputError(f"--{name} is {given[name]}, and {path} has {value}; leave the flag out")
    check_fit(trained, dataset.split("train")[0], dataset.metadata)
    old, new = trained.calibration, calibrate(dataset, recipe)
    kept = {name: getattr(old.metadata, name) for name in (*STATISTICS, "radius", "boundary_augment")}
    gravity = old.gravity if new.gravity is None and old.known_gravity else new.gravity
    calibration = replace(
        new,
        metadata=replace(new.metadata, **kept),
        noise_std=old.noise_std,
        gravity=gravity,
        known_gravity=old.known_gravity,
    )
    log.info("Fine-tuning %s, with its architecture, radius and statistics", path)
    return with_weights(Simulator(trained.architecture, calibration), trained.state_dict(), Path(path))
