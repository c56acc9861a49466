"""The simulator that a run begins with: a new one calibrated on the data, or a trained one to fine-tune."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gns_kan.data.checks import findings
from gns_kan.data.dataset import Dataset
from gns_kan.data.fields import predicted_fields
from gns_kan.data.materials import (
    RELATIVE_MASS,
    MassLaw,
    MaterialStatistics,
    find_mass_law,
    has_unequal_masses,
    material_statistics,
)
from gns_kan.data.metadata import STATISTICS
from gns_kan.data.spacing import particle_spacing
from gns_kan.data.statistics import gravity_per_frame, motion_statistics
from gns_kan.data.training_range import measure_training_range
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.model.grains import measure_grains
from gns_kan.model.grid_graph.fine_tuning import rearranged_weights
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.grid_graph.symmetry import MirrorSymmetry
from gns_kan.model.matching import MatchedDataset, check_material, check_spacings
from gns_kan.model.networks import build_simulator
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.train.grid_settings import flies_freely, with_grid_settings
from gns_kan.train.mirroring import mirror_axes, with_mirrored_extent
from gns_kan.train.outside_forces import with_outside_forces
from gns_kan.train.settings import Recipe

log = logging.getLogger(__name__)

NOISE_PER_ACCELERATION = 3.0
"""The default `noise_std`, over the root mean square of `acc_std`."""


def validate_dataset(dataset: Dataset, recipe: Recipe) -> None:
    """Give the dataset's metadata what the recipe overrides, and stop at what would waste the run."""
    trajectories = dataset.split("train")
    changes: dict[str, Any] = {"radius": recipe.radius or dataset.metadata.radius}
    if recipe.recompute_statistics or dataset.frame_stride > 1:
        changes |= motion_statistics(trajectories, dataset.metadata.box)
    dataset.metadata = replace(dataset.metadata, **changes)
    for finding in findings(trajectories, dataset.metadata):
        if finding.fatal:
            raise InputError(f"{dataset.path}: {finding.text}")
        log.warning("Warning: %s: %s", dataset.path, finding.text)


def calibrated_simulator(
    dataset: Dataset, architecture: Architecture, recipe: Recipe, seed: int, given: Mapping[str, Any]
) -> Simulator:
    """An untrained one. `given` has the settings that the user chose, which the data does not override."""
    if dataset.metadata.has_solids and architecture.network != "grid_graph":
        raise InputError(
            f"{dataset.path}: its obstacles are solids, which only the grid graph sees; pass --preset fast"
        )
    calibration = _with_masses(_calibrate(dataset, recipe), dataset.split("train"), architecture)
    trajectories = MatchedDataset(dataset, calibration, learning=True).split("train")
    calibration = _with_extent(calibration, trajectories)
    calibration = _with_grains(calibration, trajectories, architecture)
    if recipe.outside_forces:
        architecture, calibration = with_outside_forces(architecture, calibration, trajectories, given)
    if recipe.mirror:
        calibration = with_mirrored_extent(calibration)
    if architecture.network == "grid_graph":
        architecture = with_grid_settings(architecture, calibration, trajectories, given)
    torch.default_generator.manual_seed(seed)
    simulator = build_simulator(architecture, calibration)
    if recipe.mirror and isinstance(simulator, GridGraphSimulator) and (axes := mirror_axes(calibration)):
        names = " and ".join("xyz"[axis] for axis in axes)
        log.info("The physics is taken to be the same in both directions along %s; if not, pass --mirror false", names)
        MirrorSymmetry(simulator, axes).impose()
    return simulator


def fine_tuned_simulator(
    dataset: Dataset, trained: Simulator, path: str, recipe: Recipe, seed: int, given: Mapping[str, Any]
) -> Simulator:
    """The `trained` network, radius and scaling, so that it starts as it was; walls, gravity and extent are the data's.

    It gains what the data needs and it lacks: masses, a law of outside forces, and predicted fields. It loses any
    field that the data lacks, which would go stale. It gains static friction or the overlap limit if `given`.
    """
    architecture = trained.architecture
    if given.get("static_friction"):
        architecture = replace(architecture, static_friction=True)
    if given.get("overlap_limit"):
        architecture = replace(architecture, overlap_limit=True)
    old = trained.calibration
    for name, value in (vars(architecture) | {"updater": architecture.updater_name}).items():
        if given.get(name, value) != value:
            raise InputError(f"--{name} is {given[name]}, and {path} has {value}; leave the flag out")
    if old.metadata.has_solids and not dataset.metadata.has_solids:
        raise InputError(f"{path} sees solids, and {dataset.path} has none; train a new model on it")
    matched = MatchedDataset(dataset, old, learning=True)
    check_spacings(old, matched.split("train"))
    varying = replace(old, material_statistics=None)  # what was constant may now be learned
    for trajectory in matched.split("train"):
        check_material(varying, trajectory)

    new = _calibrate(matched, recipe)
    kept = {name: getattr(old.metadata, name) for name in (*STATISTICS, "radius", "boundary_augment")}
    learned = {(field.name, field.width): field for field in old.predicted_fields}
    calibration = replace(
        new,
        metadata=replace(new.metadata, dt=new.metadata.dt or old.metadata.dt, **kept),
        noise_std=old.noise_std,
        predicted_fields=[learned.get((field.name, field.width), field) for field in new.predicted_fields],
        mass_law=old.mass_law,
        force_law=old.force_law,
        gravity=old.gravity if new.gravity is None and old.known_gravity else new.gravity,
        known_gravity=old.known_gravity,
    )
    if old.mass_law is None:
        calibration = _with_masses(calibration, matched.split("train"), architecture)
    trajectories = MatchedDataset(dataset, calibration, learning=True).split("train")
    calibration = _with_old_knowledge(_with_extent(calibration, trajectories), old)
    calibration = _with_grains(calibration, trajectories, architecture)

    if recipe.outside_forces:
        needed, calibration = with_outside_forces(architecture, calibration, trajectories, given)
        if needed != architecture and (architecture.galilean or architecture.pair_forces):
            raise InputError(
                f"{path} cannot learn the outside forces in {dataset.path}, which follow no simple law; "
                "train a new model, or pass --outside_forces false to leave them out"
            )
    if recipe.mirror:
        calibration = with_mirrored_extent(calibration)
    if architecture.network == "grid_graph":
        exact_flight = architecture.exact_flight and flies_freely(architecture, calibration, trajectories)
        architecture = replace(architecture, exact_flight=exact_flight)
    log.info("Fine-tuning %s, with its architecture, radius and statistics", path)
    torch.default_generator.manual_seed(seed)
    simulator = build_simulator(architecture, calibration)
    _copy_weights(trained, simulator)
    return simulator


def _calibrate(dataset: Dataset, recipe: Recipe) -> Calibration:
    """What the recipe takes from the training split, but for its masses, extent and grains."""
    metadata = dataset.metadata
    trajectories = dataset.split("train")
    gravity = gravity_per_frame(trajectories, metadata)
    if gravity is not None and (metadata.gravity is None or metadata.dt is None):
        log.info("Gravity, estimated from free flight: %s per frame squared", np.array2string(gravity, precision=3))
    noise_std = NOISE_PER_ACCELERATION * float(np.sqrt(np.mean(np.square(metadata.acc_std))))
    return Calibration(
        metadata=replace(metadata, spacing=metadata.spacing or particle_spacing(trajectories)),
        noise_std=noise_std if recipe.noise_std is None else recipe.noise_std,
        material_features=trajectories[0].material.shape[1],
        predicted_fields=predicted_fields(trajectories),
        gravity=None if gravity is None else gravity.tolist(),
        known_gravity=recipe.known_gravity and gravity is not None,
        wall_limit=recipe.wall_limit and not metadata.has_solids,
    )


def _with_masses(
    calibration: Calibration, trajectories: Sequence[Trajectory], architecture: Architecture
) -> Calibration:
    """Pair forces need the masses, where they differ. A material feature gives them, and is added if need be."""
    if not (architecture.pair_forces and any(map(has_unequal_masses, trajectories))):
        return calibration
    names = calibration.material_names
    if law := find_mass_law(trajectories):
        log.info("The particles' masses go as %s to the power %g", names[law.column], law.power)
        return replace(calibration, mass_law=law)
    log.info("The particles' masses differ, so the model takes them as its last material feature, %s", RELATIVE_MASS)
    return replace(
        calibration,
        metadata=replace(calibration.metadata, material_names=[*names, RELATIVE_MASS]),
        material_features=len(names) + 1,
        mass_law=MassLaw(column=len(names)),
    )


def _with_extent(calibration: Calibration, trajectories: Sequence[Trajectory]) -> Calibration:
    gravity = None if calibration.gravity is None else np.array(calibration.gravity)
    extent = measure_training_range(trajectories, calibration.metadata, gravity)
    return replace(calibration, extent=extent, material_statistics=material_statistics(trajectories))


def _with_grains(
    calibration: Calibration, trajectories: Sequence[Trajectory], architecture: Architecture
) -> Calibration:
    grains = measure_grains(trajectories, calibration.metadata, calibration.material_names)
    if grains and architecture.network == "radius_graph" and architecture.overlap_limit:
        log.info(
            "Grains overlap by up to %.2g %%, and rollouts push apart any that pass that", 100 * grains.deepest_overlap
        )
    return replace(calibration, grains=grains)


def _with_old_knowledge(new: Calibration, old: Calibration) -> Calibration:
    """With the `old` scaling of each feature that had one, and with kinematic particles if `old` knew them."""
    assert new.extent and new.material_statistics
    mean = np.array(new.material_statistics.mean)
    std = np.array(new.material_statistics.std)
    old_mean = np.zeros((2, old.material_features))
    old_std = np.ones_like(old_mean)
    if old.material_statistics:
        old_mean = np.array(old.material_statistics.mean)
        old_std = np.array(old.material_statistics.std)
    scaled = np.nonzero(old_std)
    mean[scaled] = old_mean[scaled]
    std[scaled] = old_std[scaled]
    types = set(new.extent.particle_types) | ({KINEMATIC} & set(old.particle_types))
    extent = replace(new.extent, particle_types=sorted(types))
    return replace(new, extent=extent, material_statistics=MaterialStatistics(mean.tolist(), std.tolist()))


def _copy_weights(source: Simulator, target: Simulator) -> None:
    """`target` may have other fields, and one more input, the masses, which comes last and starts with no effect."""
    weights = target.state_dict()
    dropped = [field.name for field in source.predicted_fields if field not in target.predicted_fields]
    trained = source.state_dict()
    if isinstance(source, GridGraphSimulator) and isinstance(target, GridGraphSimulator):
        trained = rearranged_weights(source, target)
    for name, old in trained.items():
        if any(f".of_{field}." in name for field in dropped):
            continue
        if not name.endswith(("spline_scaler", "grid")):
            weights[name].zero_()
        common = tuple(map(slice, map(min, old.shape, weights[name].shape)))
        weights[name][common] = old[common]
