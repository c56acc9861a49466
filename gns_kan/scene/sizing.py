"""The bounds and the particle spacing of a scene, for a model that serves any size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gns_kan.scene.scene import Part
from gns_kan.scene.terrain import Ground, Terrain

FAR = 1e9
"""In metres: where a side is while the scene has not bounded it."""
ROOM = 10.0
"""In heights of the material: the level ground that a scene without terrain gets around it."""
PROBES = 60_000


class Resolution(NamedTuple):
    """The finest that is chosen unasked, in particles. A model is most accurate and fast enough near these."""

    thickness: float
    fall: float
    particles: float


RESOLUTIONS = {
    2: Resolution(thickness=40, fall=170, particles=4000),
    3: Resolution(thickness=24, fall=130, particles=25_000),
}


class Bulk(NamedTuple):
    """Of all the material at the start."""

    volume: float
    thickness: float
    """The most of it above any place."""
    top: float


def chosen_bounds(
    given: np.ndarray, parts: Sequence[Part], terrains: Sequence[Terrain], places: np.ndarray, up: int, gravity: float
) -> np.ndarray:
    """[dim, 2]: the `given` bounds, with a finite side for each that is `FAR`. NaN if the parts do not show one.

    Level axes span the terrain. Without any, they begin at 0 if nothing lies below that, and leave room for the flow
    and for the other `places` [points, dim]. The floor is the lowest ground, or 0, or a lower body's base.
    """
    bodies = _finite([part.shape.span() for part in parts if part.role in ("body", "inlet")])
    everything = _finite([places, bodies, *(part.shape.span() for part in parts if part.role == "obstacle")])
    ground = _finite([np.full_like(bodies, np.nan), *(terrain.corners for terrain in terrains)])
    floor = given[up, 0]
    if abs(floor) >= FAR:
        floor = np.fmin(ground[0, up] if terrains else 0.0, bodies[0, up])
    height = bodies[1, up] - floor + _velocity_head(parts, gravity)
    lowest = np.where(everything[0] >= 0, np.maximum(0, everything[0] - ROOM * height), everything[0] - ROOM * height)
    bounds = np.where(np.isnan(ground), [lowest, everything[1] + ROOM * height], ground).T
    bounds[np.isnan(bodies).any(axis=0) & np.isnan(ground[0])] = np.nan
    bounds[up] = floor, np.fmax(everything[1, up], ground[1, up]) + 1.5 * height
    return np.where(np.abs(given) < FAR, given, bounds)


def _finite(spans: Sequence[np.ndarray]) -> np.ndarray:
    """[2, dim]: the lowest and highest of these points that are not far off, or NaN."""
    points = np.concatenate(spans)
    points = np.where(np.abs(points) < FAR / 2, points, np.nan)
    return np.stack([np.fmin.reduce(points), np.fmax.reduce(points)])


def _velocity_head(parts: Sequence[Part], gravity: float) -> float:
    """The height from which a fall gives the fastest part's speed."""
    return max(float(np.square(part.velocity).sum(axis=-1).max()) for part in parts) / (2 * gravity)


def measure_bulk(parts: Sequence[Part], ground: Ground) -> Bulk:
    """By a fine lattice over the bodies and inlets."""
    shapes = [part.shape for part in parts if part.role in ("body", "inlet")]
    spans = np.array([shape.span() for shape in shapes])
    corner = spans[:, 0].min(axis=0)
    step = (np.prod(spans[:, 1] - spans[:, 0], axis=1).sum() / PROBES) ** (1 / len(corner))
    top = float(spans[:, 1, ground.up].max())
    if not step > 0 or np.prod((spans[:, 1] - spans[:, 0]) / step + 2, axis=1).sum() > 1000 * PROBES:
        return Bulk(0.0, 0.0, top)
    points = np.concatenate([shape.sites(step, corner) for shape in shapes])
    plan = np.delete(points, ground.up, axis=1)
    above = points[:, ground.up] > ground.heights(plan)
    return Bulk(above.sum() * step ** len(corner), thickness_of(points[above], ground.up, step), top)


def thickness_of(sites: np.ndarray, up: int, spacing: float) -> float:
    """The height of the tallest column of lattice `sites` [points, dim]."""
    if not len(sites):
        return 0.0
    plan = np.delete(sites, up, axis=1)
    columns = np.rint((plan - plan.min(axis=0)) / spacing).astype(np.int64)
    return spacing * float(np.unique(columns @ (2**31) ** np.arange(columns.shape[1]), return_counts=True)[1].max())


def chosen_spacing(bulk: Bulk, parts: Sequence[Part], bounds: np.ndarray, up: int, gravity: float) -> float:
    """A whole number of particles fits between the floor and the top of the material."""
    finest = RESOLUTIONS[len(bounds)]
    height = bulk.top - bounds[up, 0]
    spacing = max(
        bulk.thickness / finest.thickness,
        (height + _velocity_head(parts, gravity)) / finest.fall,
        (bulk.volume / finest.particles) ** (1 / len(bounds)),
    )
    return height / max(1, math.floor(height / spacing + 0.4))
