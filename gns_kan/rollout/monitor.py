"""Signs, needing no ground truth, that a rollout should not be trusted."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gns_kan.data.energy import has_floor, mechanical_energy
from gns_kan.data.metadata import Metadata, side_name
from gns_kan.data.state import single_frames
from gns_kan.data.statistics import velocities
from gns_kan.data.trajectory import Trajectory, position_dtype
from gns_kan.model.calibration import Calibration
from gns_kan.rollout.rollout_warnings import RolloutWarnings

log = logging.getLogger(__name__)

Frame = dict[str, np.ndarray]
"""One frame of a rollout: `positions` and each predicted field, as [particles, width]."""
FrameBlock = dict[str, np.ndarray]
"""Some frames in a row, with each field as [frames, particles, width]."""

SPEED_MARGIN = 1.25
ENERGY_MARGIN = 0.05
"""Of the first energy, on top of the largest rise in the training data."""


class FrameTotals(NamedTuple):
    """Each is [frames]. The first four count particles, and the last two are means over the moving mass."""

    outside: np.ndarray
    """Moving, and at or past the wall limit."""
    near_wall: np.ndarray
    """Moving, and within sight of a wall that training never met."""
    too_fast: np.ndarray
    driven: np.ndarray
    """Kinematic, and not where they were a frame before."""
    square_speed: np.ndarray
    height: np.ndarray
    """The coordinate against gravity."""


def warn(name: str, warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("Warning: %s: the rollout %s", name, warning)


def _clear_of_unmet_walls(calibration: Calibration, metadata: Metadata) -> np.ndarray:
    """[dim, 2]: the bounds within which a particle sees no wall that none came near in training."""
    trained = calibration.metadata
    unmet = np.zeros((metadata.dim, 2), dtype=bool)
    if calibration.extent and calibration.extent.walls_met:
        unmet = ~np.array(calibration.extent.walls_met) & ~np.array(trained.periodic)[:, None]
    sight = trained.boundary_augment * trained.radius
    return np.where(unmet, metadata.wall_positions + np.array([sight, -sight]), [-np.inf, np.inf])


def _wall_limits(calibration: Calibration, metadata: Metadata, dtype: np.dtype) -> np.ndarray:
    """[dim, 2], as the simulator computes them, so that a particle that is held lies exactly on one."""
    reach = calibration.extent.overshoot if calibration.extent else metadata.radius
    limits = metadata.wall_positions.astype(dtype) + np.array(reach, dtype) * np.array([-1, 1], dtype)
    return np.where(np.array(metadata.periodic)[:, None], [-np.inf, np.inf], limits)


def _pairs(bounds: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, bounds.tolist()))


def review(
    positions: Iterable[np.ndarray], start: Trajectory, metadata: Metadata, calibration: Calibration
) -> RolloutWarnings:
    """The warnings on a finished rollout. Its blocks of `positions` [frames, particles, dim] follow `start`."""
    monitor = RolloutMonitor((), start, metadata, calibration)
    for frames in positions:
        monitor.see(frames)
    return monitor.notes()


class RolloutMonitor:
    """Passes on `blocks` of frames, which follow those of `start`, and looks for signs of trouble as they go by."""

    def __init__(
        self, blocks: Iterable[FrameBlock], start: Trajectory, metadata: Metadata, calibration: Calibration
    ) -> None:
        self.blocks = blocks
        self.start = start
        self.metadata = metadata
        self.calibration = calibration
        self._findings: dict[str, str] = {}
        self._moving = start.moving
        self._escaped = np.zeros(len(self._moving), dtype=bool)
        self._hits = 0
        self._last = start.positions[-1]
        self._number = len(start.positions)
        self._limits = _pairs(_wall_limits(calibration, metadata, self._last.dtype))
        self._clear = _pairs(_clear_of_unmet_walls(calibration, metadata))
        self._periods = tuple(metadata.box.astype(float).tolist()) if any(metadata.periodic) else None
        self._top_speed = (calibration.extent and calibration.extent.top_speed) or math.inf
        self._weights = np.full(len(self._moving), -1.0)
        self._weights[self._moving] = start.weights / max(1, np.count_nonzero(self._moving))
        self._gravity = np.array(calibration.gravity or [0.0] * metadata.dim, dtype=float)
        self._floor = has_floor(self._gravity, metadata) and self._moving.any()
        if any(solid.velocity.any() for solid in start.solids):  # which does work, so the energy may rise
            self._floor = False
        self._up = -self._gravity / (np.linalg.norm(self._gravity) or 1)
        self._last_height = self._weights.clip(min=0) @ self._last @ self._up
        self._first_energy = math.nan
        self._lowest_energy = math.inf
        self._check_material(self._number)

    def notes(self) -> RolloutWarnings:
        """The warnings on the frames so far."""
        return RolloutWarnings(int(np.count_nonzero(self._escaped)), self._hits, list(self._findings.values()))

    def __iter__(self) -> Iterator[Frame]:
        """One frame at a time."""
        for block in self.blocks:
            self.see(block["positions"])
            yield from single_frames([block])

    def positions(self) -> Iterator[np.ndarray]:
        """The frames' positions alone."""
        return (frame["positions"] for frame in self)

    def see(self, positions: np.ndarray) -> None:
        """Check the next frames' positions [frames, particles, dim]. A particle that is absent from one is NaN."""
        from gns_kan.rollout.monitor_kernel import frame_totals  # Numba takes a while to import

        positions = np.ascontiguousarray(positions, position_dtype(positions.dtype))
        last = np.ascontiguousarray(self._last, positions.dtype)
        fastest = float(SPEED_MARGIN * self._top_speed) ** 2
        up = tuple(self._up.tolist())
        table = frame_totals(
            last, positions, self._weights, self._escaped, self._limits, self._clear, fastest, up, self._periods
        )
        columns = FrameTotals(*table.T)
        if self.calibration.extent and self.calibration.wall_limit:
            self._hits += int(columns.outside.sum())
        energies = self._energies(columns)
        near_wall = columns.near_wall.tolist()
        too_fast = columns.too_fast.tolist()
        driven = columns.driven.tolist()
        for index, energy in enumerate(energies):
            if near_wall[index] and "wall" not in self._findings:
                self._name_wall(positions[index])
            if too_fast[index] and "speed" not in self._findings:
                self._name_speed(positions[index - 1] if index else last, positions[index])
            if driven[index]:  # kinematic particles that move do work
                self._lowest_energy = math.inf
            elif not math.isnan(energy):
                self._check_energy(energy)
            self._number += 1
        self._last = positions[-1]

    def _energies(self, totals: FrameTotals) -> list[float]:
        """Between each frame and the one before it. NaN without a floor, and while particles are absent."""
        if not self._floor:
            return [math.nan] * len(totals.height)
        heights = np.append(self._last_height, totals.height)
        self._last_height = heights[-1]
        centres = heights[:, None] * self._up
        energies: list[float] = mechanical_energy(centres, totals.square_speed, self._gravity, self.metadata).tolist()
        return energies

    def _check_energy(self, energy: float) -> None:
        extent = self.calibration.extent
        self._first_energy = energy if math.isnan(self._first_energy) else self._first_energy
        self._lowest_energy = min(self._lowest_energy, energy)
        allowed = ENERGY_MARGIN + (extent.energy_rise if extent else 0)
        if energy - self._lowest_energy > allowed * self._first_energy > 0:
            gain = f"gains energy at frame {self._number}: over {allowed:.0%} of what it started with"
            self._findings.setdefault("energy", gain)

    def _outside(self, kind: str, frame: int, cause: str) -> None:
        self._findings.setdefault(kind, f"leaves the training range at frame {frame}: {cause}")

    def _name_speed(self, before: np.ndarray, after: np.ndarray) -> None:
        pair = np.stack([before[self._moving], after[self._moving]])
        speed = np.sqrt(np.nanmax(np.square(velocities(pair, self.metadata.box)).sum(axis=2)))
        cause = f"a particle is {speed / self._top_speed:.1f} times as fast as any in training"
        self._outside("speed", self._number, cause)

    def _name_wall(self, positions: np.ndarray) -> None:
        """The network has not learned a wall that it never saw, and only the wall limit keeps particles inside it."""
        points = positions[self._moving]
        lower, upper = np.transpose(self._clear)
        axis, side = np.argwhere(np.column_stack([(points < lower).any(axis=0), (points > upper).any(axis=0)]))[0]
        cause = f"it reaches the {side_name(axis, side)} wall, which nothing did in training"
        self._outside("wall", self._number, cause)

    def _check_material(self, frame: int) -> None:
        ranges = self.calibration.extent.material if self.calibration.extent else []
        columns = (column[self._moving] for column in self.start.material.T)
        for name, values, (low, high) in zip(self.calibration.material_names, columns, ranges, strict=False):
            margin = 0.05 * (high - low) + 1e-6 * abs(high)
            for value in values[(values < low - margin) | (values > high + margin)][:1]:
                self._outside("material", frame, f"the material's {name} is {value:.3g}, not {low:.3g} to {high:.3g}")
