"""Kinetic and potential energy of the moving particles, which have equal masses.

Time is in frames and `gravity` in length per frame squared. Normalised energies are the same in any unit.
"""

from dataclasses import dataclass

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import velocities


@dataclass(frozen=True)
class Energies:
    """Each [frames]."""

    time: np.ndarray
    """`t / tau_c`, with `tau_c = sqrt(H0 / g)`; without gravity, the frame."""
    kinetic: np.ndarray
    """Over the initial potential energy; without gravity, over the truth's highest kinetic energy."""
    potential: np.ndarray | None


def kinetic_energy(positions: np.ndarray, box: np.ndarray | None = None) -> np.ndarray:
    """[frames], for unit masses. Velocities are second-order differences, which are exact in free fall."""
    steps = velocities(positions, box)
    steps = np.concatenate([2 * steps[:1] - steps[1:2], steps, 2 * steps[-1:] - steps[-2:-1]])
    return np.square((steps[1:] + steps[:-1]) / 2).sum(axis=(1, 2)) / 2


def heights(positions: np.ndarray, gravity: np.ndarray, bounds: list[list[float]]) -> np.ndarray:
    """[..., particles]: above the floor, which is the lowest point of the bounds along gravity."""
    up = -gravity / np.linalg.norm(gravity)
    return (positions - np.where(up > 0, *np.transpose(bounds))) @ up


def normalised_energies(
    positions: np.ndarray, truth: np.ndarray, metadata: Metadata, gravity: np.ndarray | None
) -> Energies:
    """Of `positions` [frames, particles, dim], on the scales of the `truth` of the same shape."""
    kinetic, frames = kinetic_energy(positions, metadata.box), np.arange(len(positions), dtype=np.float64)
    if gravity is not None:
        first, g = heights(truth[0], gravity, metadata.bounds), float(np.linalg.norm(gravity))
        if first.sum() > 0:
            potential = g * heights(positions, gravity, metadata.bounds).sum(axis=1)
            initial = g * first.sum()
            thickness = np.ptp(first) or first.max()  # a single layer has only its height above the floor
            return Energies(frames / np.sqrt(thickness / g), kinetic / initial, potential / initial)
    return Energies(frames, kinetic / (kinetic_energy(truth, metadata.box).max() or 1.0), None)
