"""Regions of space, each known by its signed distance, and the particles that fill or outline them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from gns_kan.scene.polygons import signed_distances

JITTER = 0.2
"""The most that a body's particle is moved from its lattice site along an axis, in spacings, as in generated data."""


class Shape:
    def distance(self, points: np.ndarray) -> np.ndarray:
        """[points, dim] -> [points]: the distance to the surface, which is negative inside."""
        raise NotImplementedError

    def span(self) -> np.ndarray:
        """[2, dim]: the lowest and the highest corner of a box around it."""
        raise NotImplementedError

    def normals(self, points: np.ndarray, step: float) -> np.ndarray:
        """[points, dim]: the outward unit normals, by central differences over `step`."""
        offsets = step * np.eye(points.shape[1])
        probes = np.stack([offsets, -offsets])[:, :, None]
        differences = []
        for some in np.array_split(points, len(points) // 10_000 + 1):  # few calls, and bounded memory
            ahead, behind = self.distance((some + probes).reshape(-1, len(offsets))).reshape(2, len(offsets), len(some))
            differences.append(ahead - behind)
        slopes = np.ascontiguousarray(np.concatenate(differences, axis=1).T)
        return slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(min=1e-6 * step)

    def penetration(self, points: np.ndarray, allowed: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the points that lie deeper in it than `allowed`: their rows, their excess depth and their normals."""
        excess = -self.distance(points) - allowed
        rows = np.flatnonzero(excess > 0)
        return rows, excess[rows], self.normals(points[rows], 1e-3 * allowed) if len(rows) else points[:0]

    def clearance(self, points: np.ndarray, allowed: float) -> np.ndarray:
        """[points]: how far each can surely move before it lies deeper than `allowed`. Negative if it does already."""
        return self.distance(points) + allowed

    def sites(self, spacing: float, anchor: np.ndarray | None = None) -> np.ndarray:
        """[points, dim]: the cell centres inside it, of a lattice with a corner at `anchor`, or at its own lowest."""
        span = self.span()
        if anchor is not None:
            cells = (span - anchor) / spacing
            span = anchor + spacing * np.stack([np.floor(cells[0]), np.ceil(cells[1])])
        points = _lattice(span, spacing)
        # A site that lies on the surface falls to one side of it, whatever the rounding.
        nudge = 0 if anchor is None else 1e-4 * spacing * np.array([1, 0.618, 0.382])[: len(anchor)]
        return points[self.distance(points + nudge) < 0]

    def outline(self, spacing: float, bounds: np.ndarray) -> np.ndarray:
        """[points, dim] on the surface, about `spacing` apart, within `bounds` [dim, 2].

        A fine lattice near the surface is projected onto it, and then thinned out.
        """
        lowest, highest = self.span()
        points = _lattice([np.fmax(lowest, bounds[:, 0]) - spacing, np.fmin(highest, bounds[:, 1]) + spacing], spacing)
        points = points[np.abs(self.distance(points)) < spacing]
        fine = spacing / 5
        dim = len(bounds)
        points = (points[:, None] + _lattice(np.outer([-0.5, 0.5], [spacing] * dim), fine)).reshape(-1, dim)
        points = points[np.abs(self.distance(points) - fine / 2) < 0.51 * fine]
        points -= self.distance(points)[:, None] * self.normals(points, 1e-3 * spacing)
        points = points[((points >= bounds[:, 0]) & (points <= bounds[:, 1])).all(axis=1)]
        tree = KDTree(points)
        kept = np.ones(len(points), dtype=bool)
        for index, point in enumerate(points):
            if kept[index]:
                kept[tree.query_ball_point(point, 0.9 * spacing)] = False
                kept[index] = True
        return points[kept]


def _lattice(span: np.ndarray | list[np.ndarray], spacing: float) -> np.ndarray:
    counts = np.maximum(0, np.round((span[1] - span[0]) / spacing)).astype(int)
    return span[0] + (np.indices(counts.tolist()).reshape(len(counts), -1).T + 0.5) * spacing


def _intersection_distance(distances: np.ndarray) -> np.ndarray:
    """The signed distance to the intersection of regions at right angles, from those [points, regions] to each."""
    return np.linalg.norm(distances.clip(min=0), axis=1) + distances.max(axis=1).clip(max=0)


def _distance_to_segments(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    nearest = np.full(len(points), np.inf)
    for start, end in pairwise(corners):
        along = end - start
        share = np.clip((points - start) @ along / (along @ along or 1), 0, 1)
        nearest = np.minimum(nearest, np.linalg.norm(points - start - share[:, None] * along, axis=1))
    return nearest


@dataclass(frozen=True)
class Box(Shape):
    corners: np.ndarray
    """[2, dim], opposite each other."""

    def distance(self, points: np.ndarray) -> np.ndarray:
        lowest, highest = self.span()
        return _intersection_distance(np.maximum(lowest - points, points - highest))

    def span(self) -> np.ndarray:
        return np.sort(self.corners, axis=0)


@dataclass(frozen=True)
class Line(Shape):
    """The region within `radius` of a chain of segments. A chain of one point twice is a ball."""

    corners: np.ndarray
    radius: float

    def distance(self, points: np.ndarray) -> np.ndarray:
        return _distance_to_segments(points, self.corners) - self.radius

    def span(self) -> np.ndarray:
        return np.stack([self.corners.min(axis=0) - self.radius, self.corners.max(axis=0) + self.radius])


@dataclass(frozen=True)
class Polygon(Shape):
    """A polygon, or in 3D the prism that has it as its section."""

    corners: np.ndarray
    """[corners, 2]."""
    depth: tuple[int, float, float] | None = None
    """In 3D: the axis that the corners lack, and the prism's two ends on it."""

    def distance(self, points: np.ndarray) -> np.ndarray:
        flat = points if self.depth is None else np.delete(points, self.depth[0], axis=1)
        ring = np.concatenate([self.corners, self.corners[:1]], dtype=np.float64)
        distance = signed_distances(np.ascontiguousarray(flat, np.float64), ring)
        if self.depth is None:
            return distance
        axis, near, far = self.depth
        return _intersection_distance(
            np.stack([distance, np.maximum(near - points[:, axis], points[:, axis] - far)], axis=1)
        )

    def span(self) -> np.ndarray:
        flat = np.stack([self.corners.min(axis=0), self.corners.max(axis=0)])
        return flat if self.depth is None else np.insert(flat, self.depth[0], self.depth[1:], axis=1)


def ground(profile: np.ndarray, bounds: np.ndarray, depth: tuple[int, float, float] | None = None) -> Polygon:
    """The region under a `profile` [points, 2]. It continues level past any wall of `bounds` [2, 2] that it reaches."""
    ends = extend_past_walls(profile[[0, -1]], bounds)[:, 0]
    floor = min(profile[:, 1].min(), bounds[1, 0]) - np.ptp(bounds, axis=1).max()
    closing = [[ends[1], profile[-1, 1]], [ends[1], floor], [ends[0], floor], [ends[0], profile[0, 1]]]
    return Polygon(np.concatenate([profile, closing]), depth)


def extend_past_walls(corners: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The corners, with those on a wall moved well past it, so that a solid has no surface along that wall."""
    lower, upper = bounds.T
    return corners + (upper - lower).max() * ((corners >= upper).astype(int) - (corners <= lower))


class Cloud(Shape):
    """Points from a file, each as a ball one spacing across."""

    def __init__(self, points: np.ndarray, spacing: float) -> None:
        self.tree = KDTree(points)
        self.radius = spacing / 2

    def distance(self, points: np.ndarray) -> np.ndarray:
        return self.tree.query(points)[0] - self.radius

    def span(self) -> np.ndarray:
        return np.stack([self.tree.mins, self.tree.maxes])

    def sites(self, spacing: float, anchor: np.ndarray | None = None) -> np.ndarray:
        return self.tree.data
