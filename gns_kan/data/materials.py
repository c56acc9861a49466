"""The material features of training data: their statistics, and which of them tells the particles' masses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gns_kan.data.trajectory import Trajectory

RELATIVE_MASS = "relative_mass"
"""The material feature that is added where no other tells the masses: a particle's mass over its scene's mean."""
UNEQUAL = 1.1
"""Masses are taken to be equal unless the largest is this many times the smallest."""


@dataclass(frozen=True)
class MaterialStatistics:
    """Each is [2, features]: of the moving particles, then of the kinematic ones, whose values are often stand-ins."""

    mean: list[list[float]]
    std: list[list[float]]
    """0 for a feature that never varies."""


@dataclass(frozen=True)
class MassLaw:
    """A particle's relative mass is `(material[column] / reference) ** power`."""

    column: int
    power: float = 1.0
    reference: float = 1.0


def material_statistics(trajectories: Sequence[Trajectory]) -> MaterialStatistics:
    moving = np.concatenate([trajectory.material[trajectory.moving] for trajectory in trajectories])
    kinematic = np.concatenate([trajectory.material[~trajectory.moving] for trajectory in trajectories])
    kinds = [moving, kinematic if len(kinematic) else moving]
    mean = np.stack([values.mean(axis=0, dtype=np.float64) for values in kinds])
    std = np.stack([values.std(axis=0, dtype=np.float64) for values in kinds])
    std[std < 1e-6 * np.abs(mean)] = 0  # the rounding of float32
    return MaterialStatistics(mean.tolist(), std.tolist())


def has_unequal_masses(trajectory: Trajectory) -> bool:
    weights = trajectory.weights
    return bool(len(weights) and weights.max() > UNEQUAL * weights.min())


def relative_masses(trajectory: Trajectory) -> np.ndarray:
    """[particles]: over the mean of the moving ones. Kinematic particles have 1."""
    masses = np.ones(len(trajectory.particle_types))
    masses[trajectory.moving] = trajectory.weights
    return masses


def find_mass_law(trajectories: Sequence[Trajectory]) -> MassLaw | None:
    """The feature, such as a radius or a density, of which the masses are a power, if there is one."""
    with_moving = [trajectory for trajectory in trajectories if trajectory.moving.any()]
    log_mass = np.concatenate([_centred_log(trajectory.weights) for trajectory in with_moving])
    for column in range(with_moving[0].material.shape[1]):
        values = [trajectory.material[trajectory.moving, column].astype(np.float64) for trajectory in with_moving]
        if min(map(np.min, values)) <= 0:
            continue
        log_value = np.concatenate([_centred_log(run) for run in values])
        power = float(log_value @ log_mass / (log_value @ log_value or 1))
        if np.abs(log_mass - power * log_value).max() < 0.01:
            return MassLaw(column, round(power, 3), float(np.concatenate(values).mean()))
    return None


def _centred_log(values: np.ndarray) -> np.ndarray:
    logarithms = np.log(values)
    return logarithms - logarithms.mean()
