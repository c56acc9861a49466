"""Energies of particles of unit mass. Time is in frames, and `gravity` in length per frame squared."""

from typing import Any

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import velocities


def has_floor(gravity: np.ndarray | None, metadata: Metadata) -> bool:
    """Whether potential energy means anything."""
    return gravity is not None and bool(gravity.any()) and not gravity[metadata.periodic].any()


def heights(positions: np.ndarray, gravity: np.ndarray, bounds: list[list[float]]) -> np.ndarray:
    """[..., particles]: above the floor, which is the lowest point of the bounds along gravity."""
    up = -gravity / np.linalg.norm(gravity)
    return (positions - np.where(up > 0, *np.transpose(bounds))) @ up


def frame_velocities(positions: np.ndarray, box: np.ndarray | None = None) -> np.ndarray:
    """[frames, particles, dim], by second-order differences, which are exact in free fall.

    In the first and the last frame of a particle that comes or goes, the difference is one-sided.
    """
    steps = velocities(positions, box)
    steps = np.concatenate([2 * steps[:1] - steps[1:2], steps, 2 * steps[-1:] - steps[-2:-1]])
    before = steps[:-1]
    after = steps[1:]
    central = (after + before) / 2
    return np.where(np.isnan(central), np.fmax(before, after), central)  # fmax takes the one that is not NaN


def mechanical_energy(centre: np.ndarray, square_speed: Any, gravity: Any, metadata: Metadata) -> np.ndarray:
    """[frames - 1]: a particle's mean energy between each frame and the next. Free fall keeps it constant.

    Takes the particles' mean position [frames, dim], and their mean squared speed [frames - 1].
    """
    potential = np.linalg.norm(gravity) * heights(centre, gravity, metadata.bounds)
    return (square_speed + potential[1:] + potential[:-1]) / 2
