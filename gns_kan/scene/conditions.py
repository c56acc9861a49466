"""The bounds, the spacing and the gravity of a scene file: those of training, or for a scalable model its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.spacing import measure_packing
from gns_kan.scene import sizing
from gns_kan.scene.entries import Entry
from gns_kan.scene.scene import MOST_PARTICLES, Part
from gns_kan.scene.shape_entries import ShapeReader
from gns_kan.scene.shapes import Cloud
from gns_kan.scene.terrain import Ground

EARTH_GRAVITY = 9.81

Check = Callable[[Metadata, str], None]


def as_trained(root: Entry, top: Mapping[str, Entry], metadata: Metadata, check: Check | None) -> Metadata:
    """Both sides of an axis that the scene bounds are walls. The other axes are as in training."""
    if "particles" in top:
        top["particles"].refuse("this model has one spacing, that of its training; soil-2d and soil-3d take any")
    if "bounds" in top:
        given = top["bounds"].fields()
        walls = metadata.walls and [
            [True, True] if "xyz"[k] in given else sides for k, sides in enumerate(metadata.walls)
        ]
        metadata = replace(metadata, bounds=top["bounds"].ranges(np.array(metadata.bounds)).tolist(), walls=walls)
    if "gravity" in top and check:
        check(replace(metadata, gravity=_read_gravity(top["gravity"], metadata).tolist()), top["gravity"].place)
    if "spacing" in top:
        metadata = replace(metadata, spacing=top["spacing"].number(0))
        if check:
            check(metadata, top["spacing"].place)
        # Outside this range a particle would have hundreds of neighbours, or none.
        top["spacing"].number(metadata.radius / 10, metadata.radius)
    if metadata.spacing is None:
        root.refuse("the model does not know how far apart its particles were in training; give `spacing`")
    return metadata


def at_any_size(
    root: Entry,
    top: Mapping[str, Entry],
    metadata: Metadata,
    read_parts: Callable[[np.ndarray, float | None], list[Part]],
    shapes: ShapeReader,
    gauges: Mapping[str, np.ndarray],
    density: float,
) -> Metadata:
    """In metres, seconds and pascals, with the bounds and the spacing that the scene gives or needs."""
    up, sign = metadata.down
    gravity = EARTH_GRAVITY
    if "gravity" in top:
        vector = _read_gravity(top["gravity"], metadata)
        gravity = sign * vector[up]
        if not gravity > 0 or np.delete(vector, up).any():
            top["gravity"].refuse(f"expected it to point down {'xyz'[up]}; for a tilted flume, tilt the terrain")
    bounds = np.tile([-sizing.FAR, sizing.FAR], (metadata.dim, 1))
    if "bounds" in top:
        bounds = top["bounds"].ranges(bounds)
    provisional = bounds.copy()
    if not shapes.terrains and bounds[up, 0] == -sizing.FAR:
        provisional[up, 0] = 0  # the floor, on which a release lies
    places = np.array([np.full(metadata.dim, np.nan), *gauges.values()])
    bounds = sizing.chosen_bounds(bounds, read_parts(provisional, None), shapes.terrains, places, up, gravity)
    for axis in np.flatnonzero(~(bounds[:, 0] < bounds[:, 1])):
        root.refuse(f"the bodies do not show how far the scene reaches along {'xyz'[axis]}; give that in `bounds`")
    spacing = _spacing(top, read_parts(bounds, None), Ground(shapes.terrains, up, bounds[up, 0]), bounds, gravity)
    return metadata.scaled(spacing, gravity, density).with_walls_at(bounds)


def _spacing(top: Mapping[str, Entry], parts: list[Part], ground: Ground, bounds: np.ndarray, gravity: float) -> float:
    if "spacing" in top and "particles" in top:
        top["particles"].refuse("give `particles` or `spacing`, not both")
    if "spacing" in top:
        return top["spacing"].number(1e-9 * np.ptp(bounds, axis=1).max())
    for part in parts:
        if isinstance(part.shape, Cloud):
            packing = measure_packing(part.shape.tree.data)
            if packing is None or "particles" in top:
                part.refuse("its file has the particles themselves; give their `spacing`, and no `particles`")
            return packing.spacing
    bulk = sizing.measure_bulk(parts, ground)
    if not bulk.volume:
        parts[0].refuse("it has no volume above the ground")
    if "particles" in top:
        return (bulk.volume / top["particles"].number(10, MOST_PARTICLES)) ** (1 / len(bounds))
    return sizing.chosen_spacing(bulk, parts, bounds, ground.up, gravity)


def _read_gravity(entry: Entry, metadata: Metadata) -> np.ndarray:
    """A vector, or its length."""
    if entry.is_list:
        return entry.vector(metadata.dim)
    up, sign = metadata.down
    return sign * abs(entry.number()) * np.eye(metadata.dim)[up]
