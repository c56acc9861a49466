"""Energies, momentum and the shape of the flow over time, without units.

Time is in frames and `gravity` in length per frame squared.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gns_kan.data.energy import frame_velocities, heights
from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory

STRAYS = 0.01
"""The share of particles at each end that does not count towards a length or a height."""


@dataclass(frozen=True)
class Diagnostics:
    """Curves [frames]. Those that need gravity are None without it.

    Where particles come and go, the curves are sums over those that are present, and the truth's highest potential
    energy takes the place of the initial one. There is then a `mass`, and no `dissipated`, `runout` or `height`.
    """

    time: np.ndarray
    """`t / tau_c`, with `tau_c = sqrt(H0 / g)`; without gravity, the frame."""
    kinetic: np.ndarray
    """Over the initial potential energy; without gravity, over the truth's highest kinetic energy."""
    momentum: np.ndarray
    """[frames, dim]: per mass, over `sqrt(g H0)`; without gravity, over the truth's highest rms speed."""
    potential: np.ndarray | None = None
    dissipated: np.ndarray | None = None
    """`E(0) - Ek - Ep`."""
    runout: np.ndarray | None = None
    """`(L - L0) / L0`, with L the material's length along the level axis on which the truth spreads most."""
    height: np.ndarray | None = None
    """Of the material's top above the floor, over the first."""
    mass: np.ndarray | None = None
    """That is present, over the truth's highest."""


def diagnose(frames: np.ndarray, truth: Trajectory, metadata: Metadata, gravity: np.ndarray | None) -> Diagnostics:
    """Of the moving particles in `frames` [frames, particles, dim], with the masses and scales of the `truth`."""
    positions = frames.compress(truth.moving, axis=1)
    if truth.has_gaps:
        return _open_diagnostics(positions, truth, metadata, gravity)
    true_ends = truth.positions[[0, -1]][:, truth.moving]
    mass = truth.weights
    velocity = frame_velocities(positions, metadata.box)
    time = np.arange(len(positions), dtype=np.float64)
    kinetic = _kinetic_energy(velocity, mass)
    momentum = mass @ velocity
    if gravity is None or (first := heights(true_ends[0], gravity, metadata.bounds)) @ mass <= 0:
        most = _kinetic_energy(frame_velocities(truth.positions[:, truth.moving], metadata.box), mass).max() or 1.0
        return Diagnostics(time, kinetic / most, momentum / np.sqrt(2 * most * max(1, len(mass))))
    g = float(np.linalg.norm(gravity))
    height = heights(positions, gravity, metadata.bounds)
    thickness = np.ptp(first) or first.max()  # a single layer has only its height above the floor
    kinetic = kinetic / (g * first @ mass)
    potential = height @ mass / (first @ mass)
    return Diagnostics(
        time=time / np.sqrt(thickness / g),
        kinetic=kinetic,
        momentum=momentum / len(mass) / np.sqrt(g * thickness),
        potential=potential,
        dissipated=kinetic[0] + potential[0] - kinetic - potential,
        runout=_runout(positions, true_ends, gravity, metadata),
        height=np.quantile(height, 1 - STRAYS, axis=1) / np.quantile(first, 1 - STRAYS),
    )


def _open_diagnostics(
    positions: np.ndarray, truth: Trajectory, metadata: Metadata, gravity: np.ndarray | None
) -> Diagnostics:
    """Of the moving particles' `positions`, which are NaN where one is absent."""
    mass = truth.weights
    true_positions = truth.positions[:, truth.moving]
    most_mass = (~np.isnan(true_positions[..., 0]) @ mass).max() or 1.0
    present = ~np.isnan(positions[..., 0]) @ mass / most_mass
    velocity = np.nan_to_num(frame_velocities(positions, metadata.box))
    time = np.arange(len(positions), dtype=np.float64)
    kinetic = _kinetic_energy(velocity, mass)
    momentum = mass @ velocity
    true_heights = np.zeros(true_positions.shape[:2])
    if gravity is not None:
        true_heights = heights(true_positions, gravity, metadata.bounds)
    highest = (np.nan_to_num(true_heights) @ mass).max()
    if gravity is None or highest <= 0:
        true_velocity = np.nan_to_num(frame_velocities(true_positions, metadata.box))
        most = _kinetic_energy(true_velocity, mass).max() or 1.0
        return Diagnostics(time, kinetic / most, momentum / np.sqrt(2 * most * most_mass), mass=present)
    g = float(np.linalg.norm(gravity))
    thickness = np.nanmax(true_heights) - np.nanmin(true_heights) or np.nanmax(true_heights)
    return Diagnostics(
        time=time / np.sqrt(thickness / g),
        kinetic=kinetic / (g * highest),
        momentum=momentum / most_mass / np.sqrt(g * thickness),
        potential=np.nan_to_num(heights(positions, gravity, metadata.bounds)) @ mass / highest,
        mass=present,
    )


def _kinetic_energy(velocity: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """[frames], of `velocity` [frames, particles, dim]."""
    return (mass @ np.square(velocity)).sum(axis=1) / 2


def ends(points: np.ndarray) -> np.ndarray:
    """[..., particles, dim] -> [2, ..., dim]: the lowest and highest coordinate, without the strays."""
    return np.quantile(points.astype(np.float64), [STRAYS, 1 - STRAYS], axis=-2)


def runout_axis(first: np.ndarray, last: np.ndarray, up: int, metadata: Metadata) -> int | None:
    """The level axis along which the particles [particles, dim] have spread most, if there is one."""
    before, after = (np.diff(ends(points), axis=0)[0] for points in (first, last))
    level = (np.arange(metadata.dim) != up) & ~np.array(metadata.periodic) & (before > 0)
    return int(np.where(level, after - before, -np.inf).argmax()) if level.any() else None


def _runout(positions: np.ndarray, truth: np.ndarray, gravity: np.ndarray, metadata: Metadata) -> np.ndarray | None:
    if (axis := runout_axis(truth[0], truth[-1], int(np.abs(gravity).argmax()), metadata)) is None:
        return None
    return np.diff(ends(positions[..., [axis]]), axis=0)[0, :, 0] / np.ptp(ends(truth[0])[:, axis]) - 1


class Runout(NamedTuple):
    value: float
    """`(L - L0) / L0`."""
    axis: int
    lowest: float
    """Where the deposit ends along that axis."""
    highest: float

    def __str__(self) -> str:
        return f"runout {self.value:.3f}, from {'xyz'[self.axis]} = {self.lowest:.6g} to {self.highest:.6g}"


def final_runout(first: np.ndarray, last: np.ndarray, metadata: Metadata) -> Runout | None:
    """From two frames of the moving particles, in which those that are absent are NaN."""
    first, last = (points[~np.isnan(points[:, 0])] for points in (first, last))
    if not (len(first) and len(last)) or (axis := runout_axis(first, last, metadata.down[0], metadata)) is None:
        return None
    lowest, highest = ends(last)[:, axis].tolist()
    return Runout(float((highest - lowest) / np.ptp(ends(first)[:, axis]) - 1), axis, lowest, highest)
