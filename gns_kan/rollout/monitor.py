"""Signs, needing no ground truth, that a rollout should not be trusted."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gns_kan.data.energy import has_floor, mechanical_energy
from gns_kan.data.metadata import Metadata, side_name
from gns_kan.data.statistics import velocities
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.calibration import Calibration

log = logging.getLogger(__name__)

Frame = dict[str, np.ndarray]
"""One frame of a rollout: `positions` and each predicted field, as [particles, width]."""

SPEED_MARGIN = 1.25
ENERGY_MARGIN = 0.05
"""Of the first energy, on top of the largest rise in the training data."""


class RolloutWarnings(NamedTuple):
    wall_escapes: int
    """Particles that got as far past a wall as any did in training: held there, or gone further."""
    wall_limit_hits: int
    """How often the wall limit held a particle back, summed over frames."""
    warnings: list[str]


def warn(name: str, warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("Warning: %s: the rollout %s", name, warning)


def _unmet_walls(calibration: Calibration, metadata: Metadata) -> list[tuple[int, int, np.float64]]:
    """The axis, the side (1 for upper) and the position of each wall that no particle came near in training."""
    if not (calibration.extent and calibration.extent.walls_met):
        return []
    unmet = ~np.array(calibration.extent.walls_met) & ~np.c_[calibration.metadata.periodic]
    return [(axis, side, metadata.wall_positions[axis, side]) for axis, side in np.argwhere(unmet)]


def as_frame(outputs: Mapping[str, Tensor]) -> Frame:
    return {name: values.detach().cpu().numpy() for name, values in outputs.items()}


def review(
    positions: Iterable[np.ndarray], start: Trajectory, metadata: Metadata, calibration: Calibration
) -> RolloutWarnings:
    """The warnings on a finished rollout, whose `positions` [particles, dim] follow the frames of `start`."""
    monitor = RolloutMonitor((), start, metadata, calibration)
    for frame in positions:
        monitor.see(frame)
    return monitor.notes()


class RolloutMonitor:
    """Passes on `frames`, which follow those of `start`, and looks for signs of trouble as they go by."""

    def __init__(
        self, frames: Iterable[Frame], start: Trajectory, metadata: Metadata, calibration: Calibration
    ) -> None:
        self.frames = frames
        self.start = start
        self.metadata = metadata
        self.calibration = calibration
        self._findings: dict[str, str] = {}
        self._moving = start.moving
        self._escaped = np.zeros(start.moving.sum(), dtype=bool)
        self._hits = 0
        self._last = start.positions[-1]
        self._number = len(start.positions)
        # As the simulator computes its limit, so that a particle that is held lies exactly on it.
        reach = calibration.extent.overshoot if calibration.extent else metadata.radius
        dtype = self._last.dtype
        limits = metadata.wall_positions.astype(dtype) + np.array(reach, dtype) * np.array([-1, 1], dtype)
        self._lower, self._upper = np.where(np.c_[metadata.periodic], [-np.inf, np.inf], limits).T
        self._gravity = None if calibration.gravity is None else np.array(calibration.gravity)
        self._floor = has_floor(self._gravity, metadata) and start.moving.any()
        self._weights = start.weights / max(1, start.moving.sum())
        self._first_energy = np.nan
        self._lowest_energy = np.nan
        self._unmet_walls = _unmet_walls(calibration, metadata)
        self._check_material(self._number)

    def notes(self) -> RolloutWarnings:
        """The warnings on the frames so far."""
        return RolloutWarnings(int(self._escaped.sum()), self._hits, list(self._findings.values()))

    def __iter__(self) -> Iterator[Frame]:
        for frame in self.frames:
            self.see(frame["positions"])
            yield frame

    def positions(self) -> Iterator[np.ndarray]:
        """The frames' positions alone."""
        return (frame["positions"] for frame in self)

    def see(self, positions: np.ndarray) -> None:
        """Check the next frame's positions [particles, dim]. A particle that is absent from it is NaN."""
        extent = self.calibration.extent
        moving = self._moving
        pair = np.stack([self._last[moving], positions[moving]])
        outside = ((pair[1] <= self._lower) | (pair[1] >= self._upper)).any(axis=1)
        self._escaped |= outside
        self._check_walls(pair[1])
        if extent is not None and self.calibration.wall_limit:
            self._hits += int(outside.sum())
        squares = np.square(velocities(pair, self.metadata.box)).sum(axis=2)
        speed = np.sqrt(np.fmax.reduce(squares, axis=None, initial=0))
        if extent and speed > SPEED_MARGIN * extent.top_speed > 0:
            cause = f"a particle is {speed / extent.top_speed:.1f} times as fast as any in training"
            self._outside("speed", self._number, cause)
        if self._floor and np.array_equal(self._last[~moving], positions[~moving]):
            self._check_energy(
                mechanical_energy(self._weights @ pair, squares @ self._weights, self._gravity, self.metadata)[0]
            )
        else:  # kinematic particles that move do work
            self._lowest_energy = np.nan
        self._last = positions
        self._number += 1

    def _check_energy(self, energy: float) -> None:
        extent = self.calibration.extent
        self._first_energy = energy if np.isnan(self._first_energy) else self._first_energy
        self._lowest_energy = np.fmin(self._lowest_energy, energy)
        allowed = ENERGY_MARGIN + (extent.energy_rise if extent else 0)
        if energy - self._lowest_energy > allowed * self._first_energy > 0:
            gain = f"gains energy at frame {self._number}: over {allowed:.0%} of what it started with"
            self._findings.setdefault("energy", gain)

    def _outside(self, kind: str, frame: int, cause: str) -> None:
        self._findings.setdefault(kind, f"leaves the training range at frame {frame}: {cause}")

    def _check_walls(self, points: np.ndarray) -> None:
        """The network has not learned a wall that it never saw, and only the wall limit keeps particles inside it."""
        trained = self.calibration.metadata
        for axis, side, position in self._unmet_walls if "wall" not in self._findings else ():
            gaps = position - points[:, axis] if side else points[:, axis] - position
            if (gaps < trained.boundary_augment * trained.radius).any():
                wall = f"the {side_name(axis, side)} wall"
                self._outside("wall", self._number, f"it reaches {wall}, which nothing did in training")

    def _check_material(self, frame: int) -> None:
        ranges = self.calibration.extent.material if self.calibration.extent else []
        columns = self.start.material[self.start.moving].T
        for name, values, (low, high) in zip(self.calibration.material_names, columns, ranges, strict=False):
            margin = 0.05 * (high - low) + 1e-6 * abs(high)
            for value in values[(values < low - margin) | (values > high + margin)][:1]:
                self._outside("material", frame, f"the material's {name} is {value:.3g}, not {low:.3g} to {high:.3g}")
