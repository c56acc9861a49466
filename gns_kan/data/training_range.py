"""The range of conditions that trajectories cover, outside which a model trained on them is guessing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gns_kan.data.energy import has_floor, mechanical_energy
from gns_kan.data.materials import has_unequal_masses
from gns_kan.data.metadata import Metadata
from gns_kan.data.spacing import starting_packing
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of


@dataclass(frozen=True, kw_only=True)
class TrainingRange:
    """Of the moving particles, in the data's unit of length and in frames. Older checkpoints lack what may be None."""

    top_speed: float
    overshoot: list[list[float]]
    """[dim, 2]: how far past the lower and upper bound of each axis they get, at least 0."""
    energy_rise: float
    """The most that energy rises above an earlier low, over its first value. Springs and paddles give some back."""
    particle_types: list[int]
    material: list[list[float]]
    """[features, 2]: the lowest and highest value of each."""
    spacing: list[float] | None = None
    """The smallest and the largest particle spacing at which a trajectory starts."""
    walls_met: list[list[bool]] | None = None
    """[dim, 2]: the walls that a particle came close enough to see."""
    unequal_masses: bool | None = None


def measure_training_range(
    trajectories: Sequence[Trajectory], metadata: Metadata, gravity: np.ndarray | None
) -> TrainingRange:
    lower, upper = metadata.wall_positions.T
    furthest = np.full((metadata.dim, 2), -np.inf)  # past each wall
    speed = rise = 0.0
    for statistics in statistics_of(trajectories, metadata.box):
        furthest = np.maximum(
            furthest, np.stack([lower - statistics.span[:, 0], statistics.span[:, 1] - upper], axis=1)
        )
        speed = max(speed, statistics.top_speed)
        if statistics.moving and has_floor(gravity, metadata):
            energy = mechanical_energy(statistics.centre, statistics.square_speed, gravity, metadata)
            energy = energy[statistics.velocity_counts == statistics.moving]  # those that come and go carry energy
            if len(energy) and energy[0] > 0:
                rise = max(rise, float((energy - np.minimum.accumulate(energy)).max() / energy[0]))
    material = np.concatenate([run.material[run.moving] for run in trajectories])
    spacings = [packing.spacing for packing in map(starting_packing, trajectories) if packing]
    return TrainingRange(
        top_speed=speed,
        overshoot=furthest.clip(min=0).tolist(),
        energy_rise=rise,
        particle_types=sorted({int(kind) for run in trajectories for kind in np.unique(run.particle_types)}),
        material=[[float(column.min()), float(column.max())] for column in material.T],
        spacing=[min(spacings), max(spacings)] if spacings else None,
        walls_met=((furthest > -metadata.boundary_augment * metadata.radius) | metadata.has_solids).tolist(),
        unequal_masses=any(map(has_unequal_masses, trajectories)),
    )
