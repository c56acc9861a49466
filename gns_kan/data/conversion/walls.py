"""Which sides of the space that particles fill are walls: those that they lie against, or bounce off."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.spacing import nearest_distance, point_tree
from gns_kan.data.survey import survey
from gns_kan.data.trajectory import Trajectory

SINKING = 3.0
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
        if trajectory.moving.any():
            first, last = (trajectory.positions[frame][trajectory.moving].std(axis=0) for frame in (0, -1))
            growth += (last - first) / (last + first + np.finfo(np.float32).tiny)
    return Side(1 + int(growth[1:].argmin()), 0)


def is_wall(
    trajectories: Sequence[Trajectory], side: Side, floor: Side | None, gravity: np.ndarray | None, box: np.ndarray
) -> bool:
    """Whether something other than kinematic particles holds the moving ones back, at the furthest that they get.

    `gravity` is per frame squared. A free surface is flat too, so only bounces count on the side opposite the `floor`.
    """
    runs = [trajectory for trajectory in trajectories if trajectory.moving.any()]
    reaches = [side.outward * found.spans[:, side.axis, side.end] for found in survey(runs, box)]
    level = max(reach.max() for reach in reaches)
    on_top = floor is not None and side == Side(floor.axis, 1 - floor.end)
    pull = 0.0 if gravity is None else float(side.outward * gravity[side.axis])
    bounces = 0
    for run, reach in zip(runs, reaches, strict=True):
        approach = _Approach(run, side, reach, level, nearest_distance(run.positions[0][run.moving]))
        if not on_top and approach.lies_against(side == floor, pull):
            return True
        bounces += approach.bounces()
        if bounces >= 2:
            return True
    return False


@dataclass(frozen=True)
class _Approach:
    """What the particles of one run do near one side. Lengths along the side's axis count outwards."""

    run: Trajectory
    side: Side
    reach: np.ndarray
    """[frames]: how far the furthest moving particle gets."""
    level: float
    """The most that this is in any run."""
    spacing: float

    def lies_against(self, is_floor: bool, pull: float) -> bool:
        """Whether a flat face of particles stays at one level for a tenth of the run.

        A block's faces are flat by themselves. So on any side but the floor, the material must have lost its shape.
        """
        frames = np.arange(0, len(self.reach), len(self.reach) // LOOKS + 1)
        needed = max(3, len(frames) // 10)
        frames = frames[self.reach[frames] >= self.level - SINKING * self.spacing]
        faces = [frame for frame in frames.tolist() if self._has_face(frame, is_floor)]
        for first in range(len(faces) - needed + 1):
            stretch = faces[first : first + needed]
            tolerance = 0.25 * self.spacing
            if pull > 0:  # in free fall it would move by pull * duration**2 / 8 or more
                tolerance = min(tolerance, pull * (stretch[-1] - stretch[0]) ** 2 / 16)
            if np.ptp(self.reach[stretch]) <= tolerance:
                return True
        return False

    def bounces(self) -> int:
        """How often a particle comes steadily up to the level and leaves it at once. At an apex it would slow first."""
        count = 0
        steps = np.abs(np.diff(self.reach))
        for frame in range(2, len(self.reach) - 3):
            if self.reach[frame] < self.level - SINKING * self.spacing - 2 * steps[frame - 2 : frame + 2].max():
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

    def _has_face(self, frame: int, is_floor: bool) -> bool:
        """Whether the outermost layer of particles is wide and high, unlike the tip of a deposit."""
        everything = self.run.positions[frame].astype(np.float64)
        points = everything[self.run.moving]
        outermost = points[self.side.outward * points[:, self.side.axis] >= self.reach[frame] - 0.5 * self.spacing]
        layer = self._unsheltered(outermost, everything)
        if len(layer) < max(4, len(outermost) / 2):
            return False
        wide = np.ptp(layer, axis=0) >= np.minimum(2.5 * self.spacing, 0.5 * np.ptp(points, axis=0))
        if not np.delete(wide, self.side.axis).all():
            return False
        moved = points - self.run.positions[0][self.run.moving]
        return is_floor or np.quantile(np.linalg.norm(moved - moved.mean(axis=0), axis=1), 0.95) > self.spacing

    def _unsheltered(self, points: np.ndarray, everything: np.ndarray) -> np.ndarray:
        """Those of the `points` that have no kinematic particle near them, among `everything` in their frame."""
        obstacles = everything[~self.run.moving]
        if not len(obstacles):
            return points
        distances = point_tree(obstacles, np.zeros(points.shape[1])).query(points)[0]
        return points[distances > 2 * max(self.spacing, nearest_distance(obstacles))]
