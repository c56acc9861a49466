"""A dataset's bounds, and which of them are walls, where the flags and the sources leave that open."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gns_kan.data.conversion.walls import Side, is_wall, likely_floor
from gns_kan.data.metadata import Metadata, side_name
from gns_kan.data.outlets import about_to_cross
from gns_kan.data.statistics import gravity_per_frame
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def given_sides(bounds: Any, dim: int, origin: str) -> np.ndarray:
    """[dim, 2]: where each wall is, infinite for an open side, and NaN where nothing is known."""
    try:
        sides = np.array(bounds or [[None, None]] * dim, dtype=np.float64)
    except (TypeError, ValueError):
        sides = np.empty(0)
    if sides.shape != (dim, 2) or (bounds and np.isnan(sides).sum() > sum(pair.count(None) for pair in bounds)):
        raise InputError(f"{origin}: bounds is {bounds!r}, expected {dim} x 2 finite numbers; pass --bounds")
    return sides


def finite_bounds(sides: np.ndarray, trajectories: Sequence[Trajectory]) -> np.ndarray:
    """[dim, 2]: the `sides`, and for those that are no known wall, as far as any particle gets."""
    if np.isfinite(sides).all():
        return sides
    everything = [
        trajectory if trajectory.moving.all() else replace(trajectory, particle_types=0 * trajectory.particle_types)
        for trajectory in trajectories
    ]
    return np.where(np.isfinite(sides), sides, _reach(everything, None))


def with_outlets(
    sides: np.ndarray, trajectories: Sequence[Trajectory], periodic: Sequence[bool] | None, axes: str
) -> np.ndarray:
    """The `sides`, but open where over a tenth of the particles that go are about to cross. A box does not say that."""
    if not trajectories:
        return sides
    bounds = finite_bounds(sides, trajectories)
    crossings = np.concatenate([about_to_cross(statistics, bounds, 0) for statistics in statistics_of(trajectories)])
    is_outlet = crossings.sum(axis=0) > len(crossings) / 10
    is_outlet[np.flatnonzero(periodic or [])] = False
    if is_outlet.any():
        names = ", ".join(side_name(axis, end, axes) for axis, end in np.argwhere(is_outlet).tolist())
        log.info("Open sides, as particles leave through them: %s", names)
    return np.where(is_outlet, [-np.inf, np.inf], sides)


def gravity_before_walls(
    trajectories: Sequence[Trajectory], metadata: Metadata, sides: np.ndarray
) -> np.ndarray | None:
    """Per frame squared. Of the `sides` that are unknown, only the usual floor counts as one that a block slides on."""
    walls = np.isfinite(sides)
    if floor := likely_floor(trajectories, None):
        walls[floor] |= np.isnan(sides[floor])
    return gravity_per_frame(trajectories, replace(metadata, walls=walls.tolist()))


def with_walls(metadata: Metadata, sides: np.ndarray, trajectories: Sequence[Trajectory], axes: str) -> Metadata:
    """Decide on the `sides` that are unknown, from what the particles do there. `axes` has the source's names."""
    walls = np.isfinite(sides)
    bounds = np.array(metadata.bounds)
    if np.isnan(sides).any():
        floor = likely_floor(trajectories, gravity_before_walls(trajectories, metadata, sides))
        reach = _reach(trajectories, metadata.box)
        told: dict[bool, list[str]] = {True: [], False: []}
        for axis, end in np.argwhere(np.isnan(sides)).tolist():
            found = is_wall(trajectories, Side(axis, end), floor, metadata.box)
            walls[axis, end] = found
            if found:  # kinematic particles may reach through a wall
                bounds[axis, end] = reach[axis, end]
            told[found].append(f"{side_name(axis, end, axes)} at {bounds[axis, end]:.6g}")
        log.info("Walls, as particles press on them: %s", ", ".join(told[True]) or "none")
        log.info("Open sides, as nothing does: %s. --bounds sets both kinds.", ", ".join(told[False]) or "none")
    return replace(metadata, bounds=bounds.tolist(), walls=walls.tolist())


def _reach(trajectories: Sequence[Trajectory], box: np.ndarray | None) -> np.ndarray:
    """[dim, 2]: the lowest and highest coordinates of the moving particles."""
    spans = np.array([found.span for found in statistics_of(trajectories, box)])
    return np.stack([spans[..., 0].min(axis=0), spans[..., 1].max(axis=0)], axis=1)
