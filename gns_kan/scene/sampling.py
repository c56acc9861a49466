"""An obstacle or terrain as a solid: its signed distance, sampled once to a grid."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.kernels import STEEPEST_BED
from gns_kan.boundary.solid import SIGHT, Solid
from gns_kan.runtime.errors import InputError
from gns_kan.scene.obstacles import Obstacle
from gns_kan.scene.shapes import Box, Polygon, Shape
from gns_kan.scene.terrain import Terrain, without_gaps

log = logging.getLogger(__name__)

THINNEST = 4.0
"""In spacings. Material on the two sides of a thinner solid would share grid nodes, and so push through it."""
MOST_NODES = 50_000_000
COARSE_FROM = 2_000_000
"""A grid that would have more nodes than this has them two spacings apart, and not one."""


def sampled(
    obstacle: Obstacle, name: str, friction: float, spacing: float, bounds: np.ndarray, frame_time: float
) -> Solid:
    """The grid covers the part of the obstacle that is within `bounds` [dim, 2], or can move there."""
    velocity = np.zeros(len(bounds)) + obstacle.velocity
    reach = bounds + spacing * SIGHT * np.array([-1, 1])
    reach[velocity != 0] = -np.inf, np.inf
    if isinstance(obstacle.shape, Terrain):
        origin, step, distances = _of_terrain(obstacle.shape, spacing, bounds)
    else:
        origin, step, distances = _of_shape(obstacle.shape, name, spacing, reach)
    return Solid(
        name=name,
        origin=origin,
        step=step,
        distances=np.ascontiguousarray(distances, np.float32),
        friction=friction,
        velocity=velocity * frame_time,
        until=obstacle.until / frame_time,
    )


def joined_to(solid: Solid, others: Sequence[Solid], up: int, spacing: float, bounds: np.ndarray) -> Solid:
    """The solid, continued into the fixed `others` that it touches, so that no particle gets into the seam."""
    shape = solid.distances.shape
    uniform = np.array(shape) == 2
    nodes = solid.origin + solid.step * np.indices(shape).reshape(len(shape), -1).T
    nodes[:, uniform] = bounds[uniform].mean(axis=1)
    around = Boundary([others], spacing)
    seen, _ = around.surroundings(nodes, np.zeros_like(nodes), 0, 0, up)
    depths = spacing - seen[:, 0]
    normals = seen[:, 3 : 3 + len(shape)]
    rise = normals[:, [up]]
    ways_out = np.where(rise > STEEPEST_BED, np.eye(len(shape))[up] / rise.clip(min=STEEPEST_BED), normals)
    hidden = (depths > 0) & (depths < (1 + THINNEST) * spacing) & (ways_out @ solid.velocity == 0)
    distances: np.ndarray = solid.distances.flatten()
    outside = Boundary([[solid]], spacing).distances((nodes + depths[:, None] * ways_out)[hidden])
    if not ((outside < 0) & (distances[hidden] > 0)).any():
        return solid
    distances[hidden] = np.minimum(distances[hidden], outside)
    distances = distances.reshape(shape)
    # Its former underside is no surface now, so depths are measured again.
    deepened = solid.step.max() - distance_transform_edt(distances < 0, np.where(uniform, 1e9 * spacing, solid.step))
    return replace(
        solid, distances=np.where(distances < 0, np.minimum(distances, deepened), distances).astype(np.float32)
    )


def _of_shape(shape: Shape, name: str, spacing: float, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lowest, highest = shape.span()
    shortfall = (THINNEST * spacing - (highest - lowest)).clip(min=0)
    thickened = isinstance(shape, Box) and shortfall.max() > 1e-6 * spacing
    if thickened:
        shape = Box(np.stack([lowest - shortfall / 2, highest + shortfall / 2]))
    prism_axes = np.full(len(reach), isinstance(shape, Box))
    if isinstance(shape, Polygon) and shape.depth:
        prism_axes[shape.depth[0]] = True
    uniform = prism_axes & (lowest < reach[:, 0]) & (highest > reach[:, 1])  # two nodes are enough along these

    margin = (SIGHT + THINNEST) * spacing
    first = np.fmax(lowest - margin, reach[:, 0])
    lengths = np.where(uniform, 0, np.fmin(highest + margin, reach[:, 1]) - first)
    step, counts = _nodes(lengths, spacing, name)
    counts[uniform] = 2
    nodes = first + step * np.indices(counts.tolist()).reshape(len(counts), -1).T
    nodes[:, uniform] = reach[uniform].mean(axis=1)
    distances = np.concatenate([shape.distance(some) for some in np.array_split(nodes, len(nodes) // 200_000 + 1)])
    if not isinstance(shape, Box) and (lacking := distances.min() + (THINNEST / 2 - 1) * spacing) > 0:
        distances -= lacking
        thickened = True
    if thickened:
        log.info("%s is thinner than the particles can resolve, and is made about %.3g thick", name, THINNEST * spacing)
    return first, np.full(len(reach), step), distances.reshape(counts)


def _of_terrain(terrain: Terrain, spacing: float, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two nodes for each column. Where the terrain has no ground, it has the height of the nearest that it has."""
    up = terrain.up
    first, last = np.delete(bounds, up, axis=0).T
    step, counts = _nodes(last - first, spacing, "the terrain")
    heights = terrain.heights(first + step * np.indices(counts.tolist()).reshape(2, -1).T).reshape(counts)
    if np.isnan(heights).all():
        raise InputError("the terrain has no ground within the bounds")
    heights = without_gaps(heights)
    cosines = 1 / np.hypot(1, np.hypot(*np.gradient(heights, step)))
    distances = np.stack([(level - heights) * cosines for level in bounds[up]], axis=up)
    return bounds[:, 0], np.insert([step, step], up, np.ptp(bounds[up])), distances


def _nodes(lengths: np.ndarray, spacing: float, name: str) -> tuple[float, np.ndarray]:
    """The step of a grid over those lengths, and its nodes along each axis."""
    step = spacing if math.prod(lengths / spacing + 2) < COARSE_FROM else 2 * spacing
    if math.prod(lengths / step + 2) > MOST_NODES:
        raise InputError(
            f"{name} would take over {MOST_NODES:,} grid nodes, as the particles are {spacing:.3g} apart; "
            "narrow the bounds, or take fewer particles"
        )
    return step, np.maximum(3, np.ceil(lengths / step - 1e-6).astype(int) + 1)
