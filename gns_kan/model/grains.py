"""Particles that are grains of known radius, and how deeply the training data lets them overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gns_kan.data.contacts import GRAIN_RADIUS, find_contacts
from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory

SAMPLED_TRAJECTORIES = 16
SAMPLED_FRAMES = 16
"""Of each of those trajectories."""
SAMPLED_PARTICLES = 500_000
"""Sampling ends with the frame that passes this total."""


@dataclass(frozen=True)
class Grains:
    """The extremes are those of a sample of the training frames."""

    column: int
    """The material feature that is the radius."""
    deepest_overlap: float
    """Of two grains: `(r_i + r_j - distance) / (r_i + r_j)`, from 0 to 1."""
    wall_clearance: float
    """The least distance of a grain's centre from a wall, in its radii, from 0 to 1."""


def measure_grains(trajectories: Sequence[Trajectory], metadata: Metadata, names: Sequence[str]) -> Grains | None:
    """None unless the `names` of the material features include the radius."""
    if GRAIN_RADIUS not in names:
        return None
    column = names.index(GRAIN_RADIUS)
    overlap = 0.0
    clearance = 1.0
    for trajectory, points in _sampled_frames(trajectories):
        radii = trajectory.material[:, column].astype(np.float64)
        pairs, overlaps = find_contacts(points, radii, metadata.box)
        counted = trajectory.moving[pairs].any(axis=1)  # walls are often built of grains that overlap
        overlap = float(overlaps[counted].max(initial=overlap))
        moving = trajectory.moving & ~np.isnan(points[:, 0])
        clearance = min(clearance, _wall_clearance(points[moving], radii[moving], metadata))
    return Grains(column, overlap, max(clearance, 0.0))


def _sampled_frames(trajectories: Sequence[Trajectory]) -> Iterator[tuple[Trajectory, np.ndarray]]:
    """The last frames come first, so that a sample of a few large frames is of grains that have met."""
    particles = 0
    for moment in np.linspace(1, 0, SAMPLED_FRAMES):
        for trajectory in trajectories[:: len(trajectories) // SAMPLED_TRAJECTORIES + 1]:
            points = trajectory.positions[round(moment * (len(trajectory.positions) - 1))]
            yield trajectory, points.astype(np.float64)
            particles += len(points)
            if particles > SAMPLED_PARTICLES:
                return


def _wall_clearance(points: np.ndarray, radii: np.ndarray, metadata: Metadata) -> float:
    lower, upper = metadata.wall_positions.T
    distances = np.minimum(points - lower, upper - points)[:, np.logical_not(metadata.periodic)]
    sized = radii > 0
    return float((distances[sized] / radii[sized, None]).min(initial=1))
