"""The one check of what a simulator is given against what it was trained on.

Features and types are matched by name. Anything else that differs is refused, as the simulator's output would look
plausible and mean nothing. `origin` always names the file or the trajectory in messages.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gns_kan.data.conversion.particle_types import default_type
from gns_kan.data.dataset import Dataset
from gns_kan.data.materials import RELATIVE_MASS, has_unequal_masses, relative_masses
from gns_kan.data.metadata import Metadata
from gns_kan.data.outside_forces import free_fall, negligible_acceleration, starts_in_flight
from gns_kan.data.spacing import FEWEST_PARTICLES, plainly_spaced, starting_packing
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

GRAVITY_TOLERANCE = 0.03
STATED_SPACING_FACTOR = 1.1
MEASURED_SPACING_FACTOR = 1.2
"""Wider, as a spacing that is measured on a small body is uncertain."""
UNIT_FACTOR = 10
"""A material feature that is so many times off all of training's is taken to be in another unit."""
FINE_TUNE = "train on such data, anew or with --init_from"


class MatchedDataset(Dataset):
    """A dataset as a model takes it: at its frame stride, with its features in its order, and with its type numbers.

    Each split is checked when it is first read, unless the model is `learning` from it.
    """

    def __init__(self, source: Dataset, calibration: Calibration, learning: bool = False) -> None:
        stride = source.frame_stride if learning else matching_stride(source, calibration)
        if stride != source.frame_stride:
            source = Dataset(source.path, source.section, stride)
        super().__init__(source.path, source.section, stride)
        self.source = source
        self.calibration = calibration
        self.learning = learning
        self.metadata = replace(
            source.metadata,
            material_names=calibration.metadata.material_names or source.metadata.material_names,
            type_names=calibration.metadata.type_names or source.metadata.type_names,
        )
        check_conditions(calibration, self.metadata, str(self.path), learning)

    def split(self, split: str) -> list[Trajectory]:
        if split not in self._splits:
            trajectories = self._renamed(self.source.split(split), str(self.file(split)))
            if not self.learning:
                check_trajectories(self.calibration, trajectories, self.metadata)
            self._splits[split] = trajectories
        return self._splits[split]

    def _renamed(self, trajectories: list[Trajectory], origin: str) -> list[Trajectory]:
        columns = _feature_columns(self.calibration, self.source.metadata, trajectories[0].material.shape[1], origin)
        renamed = []
        for trajectory in trajectories:
            material = np.column_stack([trajectory.material, relative_masses(trajectory).astype(np.float32)])
            types = _model_types(self.calibration, self.source.metadata, trajectory)
            renamed.append(replace(trajectory, material=material[:, columns], particle_types=types))
            renamed[-1].cached_statistics.update(trajectory.cached_statistics)  # the positions are the same
        return renamed


def matched_dataset(dataset: Dataset, calibration: Calibration) -> MatchedDataset:
    """`dataset` as the model takes it, whether or not it has been matched before."""
    if not isinstance(dataset, MatchedDataset):
        return MatchedDataset(dataset, calibration)
    if dataset.calibration is calibration and not dataset.learning:
        return dataset
    return MatchedDataset(dataset.source, calibration)


def matching_stride(dataset: Dataset, calibration: Calibration) -> int:
    """The frames of the dataset's files to a step: those that training skipped, unless they are skipped already."""
    trained = calibration.metadata
    given = dataset.metadata
    if trained.dt and given.dt:
        skipped = _same_time(given.dt / dataset.frame_stride, trained.dt)
        return 1 if skipped else trained.frame_stride
    return max(1, trained.frame_stride * dataset.frame_stride // given.frame_stride)


def check_conditions(calibration: Calibration, metadata: Metadata, origin: str, learning: bool = False) -> None:
    """Refuse what a dataset or a scene states of itself, where that differs. A `learning` model takes any gravity."""
    trained = calibration.metadata
    if metadata.dim != trained.dim:
        raise InputError(f"{origin}: positions are {metadata.dim}D, and the model expects {trained.dim}D")
    if metadata.dt and trained.dt and not _same_time(metadata.dt, trained.dt):
        raise InputError(
            f"{origin}: dt is {metadata.dt / metadata.frame_stride:g}, and the model was trained on frames "
            f"{trained.dt / trained.frame_stride:g} apart; save frames that far apart, or train a model on these"
        )
    if metadata.has_solids and not trained.has_solids:
        raise InputError(f"{origin}: its obstacles are solids, which the model does not see; train a new one on it")
    if metadata.periodic != trained.periodic:
        raise InputError(f"{origin}: periodic axes are {metadata.periodic}, and the model expects {trained.periodic}")
    if metadata.spacing and not _within(metadata.spacing, calibration.spacing_range, STATED_SPACING_FACTOR):
        raise _spacing_error(calibration, metadata.spacing, origin)
    if not learning and metadata.gravity is not None:
        if dt := metadata.dt or trained.dt:
            per_frame = np.array(metadata.gravity) * dt**2
            _check_gravity(per_frame, calibration.gravity, dt, f"{origin}: gravity is")
        else:
            _check_gravity(np.array(metadata.gravity), trained.gravity, 1, f"{origin}: gravity is")


def check_trajectories(calibration: Calibration, trajectories: Sequence[Trajectory], metadata: Metadata) -> None:
    """Refuse trajectories whose particles, or whose motion, show other conditions than those of training."""
    for trajectory in trajectories:
        check_particles(calibration, trajectory, metadata)
    check_spacings(calibration, trajectories)
    if metadata.has_solids:  # which the search for free flight does not see
        return
    stated = metadata.gravity is not None and metadata.dt is not None
    if calibration.gravity is None or calibration.outside_forces_seen or (stated and not calibration.known_gravity):
        return  # free flight in training need not have been under `calibration.gravity` alone
    gravity = np.array(calibration.gravity)
    tolerance = max(GRAVITY_TOLERANCE * float(np.linalg.norm(gravity)), negligible_acceleration(metadata, gravity))
    frame_time = metadata.dt or calibration.metadata.frame_time
    for trajectory in trajectories[:: len(trajectories) // 32 + 1]:
        seen = free_fall(trajectory, metadata, tolerance)
        if seen is not None and np.linalg.norm(seen - gravity) > tolerance:
            _check_gravity(seen, calibration.gravity, frame_time, f"{trajectory.name}: free flight shows a gravity of")


def check_particles(calibration: Calibration, particles: Trajectory, metadata: Metadata) -> None:
    """Refuse types, unequal masses and free flight if training had none, and features in another unit."""
    origin = particles.name
    known = calibration.particle_types
    for kind in sorted(set(np.flatnonzero(np.bincount(particles.particle_types)).tolist()) - set(known)):
        if kind == KINEMATIC:
            raise InputError(f"{origin}: has obstacles (kinematic particles), and training had none; {FINE_TUNE}")
        moving = [other for other in known if other != KINEMATIC]
        raise InputError(
            f"{origin}: has particles of type {kind}, and the model knows only {known}; if it is the same material, "
            f"give it the model's type, as by gns-kan convert --types {kind}={moving[0]}; or {FINE_TUNE}"
        )
    if calibration.extent and calibration.extent.unequal_masses is False and has_unequal_masses(particles):
        raise InputError(
            f"{origin}: its largest mass is {particles.weights.max() / particles.weights.min():.3g} times its "
            f"smallest, and in training all were equal; convert it with --skip mass, or {FINE_TUNE}"
        )
    if not calibration.knows_flight and starts_in_flight(particles, metadata):
        raise InputError(
            f"{origin}: starts in free flight, and the model's training data neither gave gravity nor showed it; "
            "add gravity and dt to that data's metadata.json, and train again"
        )
    check_material(calibration, particles)


def check_material(calibration: Calibration, particles: Trajectory) -> None:
    """Refuse a feature that seems to be in another unit, or that departs from a value that training never varied."""
    if not calibration.extent or not particles.moving.any():
        return
    statistics = calibration.material_statistics
    for column, (low, high) in enumerate(calibration.extent.material):
        values = particles.material[:, column][particles.moving]
        largest = values[np.abs(values).argmax()]
        described = f"{particles.name}: {calibration.material_names[column]} is"
        if statistics and statistics.std[0][column] == 0:
            for value in values[np.abs(values - low) > 0.05 * abs(low)][:1]:
                raise InputError(f"{described} {value:.3g}, and in training it was always {low:.3g}; {FINE_TUNE}")
        elif abs(largest) > UNIT_FACTOR * max(abs(low), abs(high)) > 0 or 0 < UNIT_FACTOR * largest < low:
            raise InputError(f"{described} {largest:.3g}, and in training {low:.3g} to {high:.3g}; check its unit")


def check_fields(calibration: Calibration, trajectory: Trajectory) -> None:
    """Refuse to train on a trajectory that lacks a field that the model predicts."""
    for field in calibration.predicted_fields:
        if trajectory.field_widths.get(field.name) != field.width:
            raise InputError(
                f"{trajectory.name}: has no field {field.name} of width {field.width}, which the model predicts; "
                f"convert the data with --output_fields {field.name}"
            )


def check_spacings(calibration: Calibration, trajectories: Sequence[Trajectory]) -> None:
    """Refuse trajectories that start at another particle spacing."""
    if calibration.spacing_range is None:
        return
    measured = [(run, packing.spacing) for run in trajectories if (packing := starting_packing(run))]
    off = [pair for pair in measured if not _within(pair[1], calibration.spacing_range, MEASURED_SPACING_FACTOR)]
    knows_range = calibration.extent and calibration.extent.spacing  # else only the typical spacing was recorded
    if off and (knows_range or len(off) == len(measured)):
        trajectory, spacing = off[0]
        raise _spacing_error(calibration, spacing, trajectory.name)


def check_state(calibration: Calibration, state: Trajectory, metadata: Metadata) -> None:
    """The check for a few frames from any moment of a flow, which may be a thin layer or a spray."""
    check_particles(calibration, state, metadata)
    spacings = calibration.spacing_range
    points = state.positions[0].compress(state.moving, axis=0)
    if spacings is None or len(points) < FEWEST_PARTICLES:
        return
    smallest = spacings[0] / MEASURED_SPACING_FACTOR
    largest = STATED_SPACING_FACTOR * spacings[1]
    if not plainly_spaced(points, smallest, largest) and (packing := starting_packing(state)):
        orderly = packing.closest > 0.45 * packing.spacing  # a spray has 0.2 to 0.3
        if packing.spacing < smallest or (orderly and packing.closest > largest):
            raise _spacing_error(calibration, packing.spacing, state.name)


def _same_time(first: float, second: float) -> bool:
    return abs(first / second - 1) <= 1e-6


def _within(value: float, limits: tuple[float, float] | None, factor: float) -> bool:
    return limits is None or limits[0] / factor <= value <= limits[1] * factor


def _spacing_error(calibration: Calibration, spacing: float, origin: str) -> InputError:
    trained = " to ".join(dict.fromkeys(f"{limit:.3g}" for limit in calibration.spacing_range or ()))
    return InputError(
        f"{origin}: the particle spacing is {spacing:.3g}, and the model's is {trained}; "
        "use the model's spacing and unit of length, or train a new model at this one"
    )


def _check_gravity(gravity: np.ndarray, trained: list[float] | None, frame_time: float, subject: str) -> None:
    """Both are per frame squared."""
    if trained is not None and np.linalg.norm(gravity - trained) > GRAVITY_TOLERANCE * np.linalg.norm(trained):
        both = np.array([gravity, trained]) / frame_time**2
        both[np.abs(both) < 1e-3 * np.abs(both).max()] = 0
        given, expected = (f"({', '.join(f'{value:.3g}' for value in vector)})" for vector in both)
        raise InputError(f"{subject} {given}, and the model's is {expected}; check the axes and units, or {FINE_TUNE}")


def _feature_columns(calibration: Calibration, metadata: Metadata, count: int, origin: str) -> list[int]:
    """For each of the model's features, its column among the data's `count` features and then its relative masses."""
    wanted = calibration.material_names
    given = metadata.feature_names(count)
    masses = [count] if wanted[-1:] == [RELATIVE_MASS] and RELATIVE_MASS not in given else []
    wanted = wanted[: len(wanted) - len(masses)]
    if wanted == given:
        return list(range(count)) + masses
    if sorted(wanted) == sorted(given):
        return [given.index(name) for name in wanted] + masses
    numbered = [f"feature_{index + 1}" for index in range(count)]
    if len(wanted) == count and (wanted == numbered or (given == numbered and count == 1)):
        if count > 1:
            log.info("The model has no names for its features, so those of %s are taken in order", origin)
        return list(range(count)) + masses
    raise InputError(
        f"{origin}: material_property has {count} features, {given}, and the model expects {len(wanted)}, {wanted}; "
        "give those, and their names as material_names in metadata.json"
    )


def _model_types(calibration: Calibration, metadata: Metadata, trajectory: Trajectory) -> np.ndarray:
    """[particles]: the model's number for each one's type.

    Where both name their source's types, the names decide, but for a number that the user chose in `convert`.
    """
    trained = calibration.metadata.type_names or {}
    types = trajectory.particle_types.copy()
    for name, number in (metadata.type_names or {}).items():
        rows = trajectory.particle_types == number
        chosen = name.isdigit() and number != default_type(int(name))
        if chosen or not rows.any():
            continue
        subject = f"{trajectory.name}: the source's type {name}"
        if name in trained and (trained[name] == KINEMATIC) != (number == KINEMATIC):
            raise InputError(f"{subject} is kinematic in only one of training and this data; see --kinematic_types")
        if name not in trained and (others := [other for other in trained if trained[other] == number]):
            raise InputError(
                f"{subject} is new, and has the number of training's type {others[0]}; "
                "if it is the same material, delete its line under type_names in metadata.json"
            )
        types[rows] = trained.get(name, number)
    return types
