"""Ground, which has one height at each place, and a layer that lies on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt, map_coordinates
from scipy.spatial import Delaunay

from gns_kan.runtime.errors import InputError
from gns_kan.scene.shapes import Shape

MOST_PROFILE_POINTS = 8000
"""A longer profile is sampled at so many, which is still far finer than the particles."""


class Terrain(Shape):
    """The region under a surface. Its distance is that to the tangent plane, so it is exact only near the surface."""

    up: int
    corners: np.ndarray
    """[2, dim]: of the box around the surface."""
    steepest: float
    """The largest slope."""
    crs: str | None = None
    """Its coordinate system, as well-known text."""

    def heights(self, plan: np.ndarray) -> np.ndarray:
        """[points], at the places `plan` [points, 2]. NaN where there is no ground."""
        raise NotImplementedError

    def cosines(self, plan: np.ndarray) -> np.ndarray:
        """[points]: of the surface's angle there."""
        raise NotImplementedError

    def distance(self, points: np.ndarray) -> np.ndarray:
        plan = np.delete(points, self.up, axis=1)
        above = (points[:, self.up] - self.heights(plan)) * self.cosines(plan)
        return np.nan_to_num(above, nan=np.ptp(self.corners, axis=0).max())

    def clearance(self, points: np.ndarray, allowed: float) -> np.ndarray:
        """The ground may rise as steeply as it does anywhere, and at once at its edge."""
        above = points[:, self.up] - self.heights(np.delete(points, self.up, axis=1))
        return np.nan_to_num((above + allowed) / np.hypot(1, self.steepest))

    def span(self) -> np.ndarray:
        span = self.corners.copy()
        span[0, self.up] = -np.inf
        return span


class Triangles(Terrain):
    """Linear between scattered points [points, 3]."""

    def __init__(self, points: np.ndarray, up: int) -> None:
        self.up = up
        self.corners = np.stack([points.min(axis=0), points.max(axis=0)])
        self.origin = np.delete(self.corners[0], up)  # survey coordinates would cost the triangulation digits
        self.mesh = Delaunay(np.delete(points, up, axis=1) - self.origin)
        vertices = points[self.mesh.simplices]
        normals = np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0])
        upward = normals[:, [up]]
        self.slopes = -np.delete(normals, up, axis=1) / np.where(upward == 0, np.inf, upward)
        self.anchors = vertices[:, 0]
        self.steepest = float(np.linalg.norm(self.slopes, axis=1).max())

    def heights(self, plan: np.ndarray) -> np.ndarray:
        triangle = self.mesh.find_simplex(plan - self.origin)
        anchors = self.anchors[triangle]
        rise = ((plan - np.delete(anchors, self.up, axis=1)) * self.slopes[triangle]).sum(axis=1)
        return np.where(triangle < 0, np.nan, anchors[:, self.up] + rise)

    def cosines(self, plan: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(1 + np.square(self.slopes[self.mesh.find_simplex(plan - self.origin)]).sum(axis=1))


class Raster(Terrain):
    """Bilinear between the `heights` [nodes, nodes] of a grid, and level beyond it. NaN is no ground."""

    def __init__(self, origin: np.ndarray, step: np.ndarray, heights: np.ndarray, up: int) -> None:
        self.up = up
        self.origin = origin
        self.step = step
        self.grid = heights
        plan = np.stack([origin, origin + step * (np.array(heights.shape) - 1)])
        self.corners = np.insert(plan, up, [np.nanmin(heights), np.nanmax(heights)], axis=1)
        self.slopes = np.nan_to_num(np.hypot(*np.gradient(heights, *step)))
        self.steepest = 2 * float(self.slopes.max())  # a central difference halves a step

    def heights(self, plan: np.ndarray) -> np.ndarray:
        return self._between(self.grid, plan)

    def cosines(self, plan: np.ndarray) -> np.ndarray:
        return 1 / np.hypot(1, self._between(self.slopes, plan))

    def _between(self, values: np.ndarray, plan: np.ndarray) -> np.ndarray:
        return map_coordinates(values, ((plan - self.origin) / self.step).T, np.float64, order=1, mode="nearest")


@dataclass(frozen=True)
class Release(Shape):
    """A layer of one vertical `depth` on the ground, over an `area` in plan. In 2D the plan has one axis."""

    area: Shape
    depth: float
    ground: "Terrain | Ground"

    def distance(self, points: np.ndarray) -> np.ndarray:
        up = self.ground.up
        plan = np.delete(points, up, axis=1)
        above = np.nan_to_num(points[:, up] - self.ground.heights(plan), nan=np.inf)
        return np.maximum(self.area.distance(plan), np.abs(above - self.depth / 2) - self.depth / 2)

    def span(self) -> np.ndarray:
        plan = self.area.span()
        places = np.stack(np.meshgrid(*np.linspace(plan[0], plan[1], 200).T), axis=-1).reshape(-1, plan.shape[1])
        heights = self.ground.heights(places[self.area.distance(places) <= 0])
        heights = heights[~np.isnan(heights)]
        ends = [heights.min(), heights.max() + self.depth] if len(heights) else [np.nan, np.nan]
        return np.insert(plan, self.ground.up, ends, axis=1)


class Profile(Terrain):
    """The heights of a 2D profile [points, 2]. In 3D it is the same all along the other level axis."""

    def __init__(self, points: np.ndarray, up: int, dim: int) -> None:
        steps = np.diff(points[:, 0])
        if len(points) < 2 or not ((steps >= 0).all() or (steps <= 0).all()):
            raise InputError("expected two points or more, in order along x")
        self.up = up
        self.points = points if points[0, 0] <= points[-1, 0] else points[::-1]
        if len(points) > MOST_PROFILE_POINTS:
            along = np.linspace(self.points[0, 0], self.points[-1, 0], MOST_PROFILE_POINTS)
            self.points = np.column_stack([along, np.interp(along, self.points[:, 0], self.points[:, 1])])
        self.corners = np.full((2, dim), np.nan)
        self.corners[:, [0, up]] = self.points.min(axis=0), self.points.max(axis=0)

    def heights(self, plan: np.ndarray) -> np.ndarray:
        return np.interp(plan[:, 0], self.points[:, 0], self.points[:, 1], left=np.nan, right=np.nan)


class Ground(NamedTuple):
    """All of a scene's terrain, and the floor where it has none."""

    terrains: Sequence[Terrain]
    up: int
    floor: float

    def heights(self, plan: np.ndarray) -> np.ndarray:
        return np.fmax.reduce([np.full(len(plan), self.floor), *(terrain.heights(plan) for terrain in self.terrains)])


def without_gaps(heights: np.ndarray) -> np.ndarray:
    """A grid of heights, with the nearest that it has in place of each NaN."""
    gaps = np.isnan(heights)
    return (
        heights[*distance_transform_edt(gaps, return_distances=False, return_indices=True)] if gaps.any() else heights
    )
