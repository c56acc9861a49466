"""Which sides of the space that particles fill are walls: those that they lie against, or bounce off."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gns_kan.data.spacing import nearest_distance, point_tree
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of

MAX_PENETRATION = 3.0
"""Spacings by which a few particles may get further than those that lie against a wall, as in MPM."""
LOOKS = 40
"""Frames of a run in which a side is looked at for a layer of particles."""


class Side(NamedTuple):
    axis: int
    end: int
    """0 for the lower side, and 1 for the upper."""

    @property
    def outward(self) -> int:
        return 1 if self.end else -1


def likely_floor(trajectories: Sequence[Trajectory], gravity: np.ndarray | None) -> Side | None:
    """Where gravity is not known, down is -y, or in 3D -z if the material has flattened more along that."""
    if gravity is not None:
        axis = int(np.abs(gravity).argmax())
        return Side(axis, int(gravity[axis] > 0)) if gravity.any() else None
    growth = np.zeros(trajectories[0].positions.shape[2])
    for trajectory in trajectories:
        ends = [trajectory.moving_points(frame) for frame in (0, -1)]
        if all(map(len, ends)):
            first, last = (points.std(axis=0) for points in ends)
            growth += (last - first) / (last + first + np.finfo(np.float32).tiny)
    return Side(1 + int(growth[1:].argmin()), 0)


def is_wall(trajectories: Sequence[Trajectory], side: Side, floor: Side | None, box: np.ndarray) -> bool:
    """Whether something other than kinematic particles holds the moving ones back, at the furthest that they get.

    A free surface is flat too, so only bounces count on the side opposite the `floor`.
    """
    runs = [trajectory for trajectory in trajectories if trajectory.moving.any()]
    cached_statistics = statistics_of(runs, box)
    reaches = [side.outward * found.spans[:, side.axis, side.end] for found in cached_statistics]
    level = max(reach.max() for reach in reaches)
    on_top = floor is not None and side == Side(floor.axis, 1 - floor.end)
    bounces = 0
    for run, found, reach in zip(runs, cached_statistics, reaches, strict=True):
        approach = _Approach(
            run=run,
            side=side,
            is_floor=side == floor,
            reach=reach,
            centre=side.outward * found.centre[:, side.axis],
            level=level,
            spacing=nearest_distance(run.moving_points(run.fullest_frame())),
        )
        if (not on_top and approach.lies_against()) or approach.bounces_softly():
            return True
        bounces += approach.hard_bounces()
        if bounces >= 2:
            return True
    return False


@dataclass(frozen=True, kw_only=True)
class _Approach:
    """What the moving particles of one run do near one side. Lengths along the side's axis count outwards."""

    run: Trajectory
    side: Side
    is_floor: bool
    reach: np.ndarray
    """[frames]: how far the furthest particle gets."""
    centre: np.ndarray
    """[frames]: the centre of mass."""
    level: float
    """The most that `reach` is in any run."""
    spacing: float

    def lies_against(self) -> bool:
        """Whether particles stay at one level for a tenth of the run, and do not pass it later."""
        frames = np.arange(0, len(self.reach), len(self.reach) // LOOKS + 1)
        needed = max(3, len(frames) // 10)
        frames = frames[self.reach[frames] >= self.level - MAX_PENETRATION * self.spacing]
        touching = [frame for frame in frames.tolist() if self._touches(frame)]
        for first in range(len(touching) - needed + 1):
            stretch = touching[first : first + needed]
            shift = np.ptp(self.reach[stretch])
            # In slow flight the furthest particle moves little too, but just as the whole does.
            carried = shift > max(1e-4 * self.spacing, 2 * np.ptp(self.reach[stretch] - self.centre[stretch]))
            passed = self.reach[touching[first:]].max() - self.reach[stretch].min()
            if passed <= 0.25 * self.spacing and not carried:
                return True
        return False

    def bounces_softly(self) -> bool:
        """Whether the furthest particle comes from afar at a steady speed, turns within a few spacings and leaves.

        Towards an apex it would slow down all the way. Under gravity, nothing but a floor can turn a fall.
        """
        peak = int(self.reach.argmax())
        gaps = self.reach[peak] - self.reach
        near = MAX_PENETRATION * self.spacing
        afar = near if self.is_floor else 4 * near
        before = np.flatnonzero(gaps[:peak] > afar)
        after = np.flatnonzero(gaps[peak:] > near)
        if not near or self.reach[peak] < self.level - near or not len(before) or not len(after):
            return False
        points = self.run.positions[peak]
        particle = np.where(
            self.run.moving & self.run.present(peak), self.side.outward * points[:, self.side.axis], -np.inf
        ).argmax()
        frames = range(before[-1], peak + after[0] + 1)
        path = self.side.outward * np.array([self.run.positions[frame][particle, self.side.axis] for frame in frames])
        if np.isnan(path).any():
            return False
        steps = np.diff(path)
        coming = steps[: peak - frames[0]][path[: peak - frames[0]] < self.reach[peak] - near]
        steady = self.is_floor or (len(coming) >= 3 and coming.min() > 0.9 * coming.max())
        wraps = -steps.min() > 1.5 * steps.max()
        return steady and not wraps and len(self._unsheltered(points[[particle]], points)) > 0

    def hard_bounces(self) -> int:
        """How often a particle comes steadily up to the level and turns within a frame, counted up to 2."""
        count = 0
        steps = np.abs(np.diff(np.where(np.isfinite(self.reach), self.reach, self.level)))
        for frame in range(2, len(self.reach) - 3):
            if self.reach[frame] < self.level - MAX_PENETRATION * self.spacing - 2 * steps[frame - 2 : frame + 2].max():
                continue
            path = self.side.outward * self.run.positions[frame - 2 : frame + 4][..., self.side.axis].astype(float)
            earlier, arriving, turning, leaving, later = np.diff(path, axis=0)
            steady = np.maximum(np.abs(arriving - earlier), np.abs(later - leaving)) < 0.2 * arriving
            turned = (turning < 0.8 * arriving) & (leaving < -0.1 * arriving) & (leaving > -1.5 * arriving)
            hit = self.run.moving & steady & turned & (path[2] + 2 * arriving > self.level)
            if hit.any():
                points = self.run.positions[frame]
                count += len(self._unsheltered(points[hit], points))
            if count >= 2:
                break
        return count

    def _touches(self, frame: int) -> bool:
        """Whether the outermost particles look as they would against a wall. On a floor, any will do.

        Elsewhere they must form a face that is wide and high, unlike the tip of a deposit. And as a block's faces are
        flat by themselves, the material must have lost its shape.
        """
        everything = self.run.positions[frame].astype(np.float64)
        rows = self.run.moving & self.run.present(frame)
        points = everything[rows]
        outermost = points[self.side.outward * points[:, self.side.axis] >= self.reach[frame] - 0.5 * self.spacing]
        layer = self._unsheltered(outermost, everything)
        if len(layer) <= len(outermost) / 2:
            return False
        if self.is_floor:
            return True
        wide = np.ptp(layer, axis=0) >= np.minimum(2.5 * self.spacing, 0.5 * np.ptp(points, axis=0))
        moved = points - self.run.positions[0][rows]
        has_grown = np.isnan(moved).any()
        deformed = has_grown or np.quantile(np.linalg.norm(moved - moved.mean(axis=0), axis=1), 0.95) > self.spacing
        return bool(len(layer) >= 4 and np.delete(wide, self.side.axis).all() and deformed)

    def _unsheltered(self, points: np.ndarray, everything: np.ndarray) -> np.ndarray:
        """Those of the `points` that have no kinematic particle near them, among `everything` in their frame."""
        obstacles = everything[~self.run.moving & ~np.isnan(everything[:, 0])]
        if not len(obstacles):
            return points
        distances = point_tree(obstacles, np.zeros(points.shape[1])).query(points)[0]
        return points[distances > 2 * max(self.spacing, nearest_distance(obstacles))]
