"""The entries of a scene file on which answers are given: solids, with their frictions and names, and gauges."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from gns_kan.boundary.solid import wall_name
from gns_kan.data.metadata import Metadata
from gns_kan.scene.entries import Entry
from gns_kan.scene.scene import Part

FRICTION_KEYS = ["friction", "friction_angle"]
MOST_GAUGES = 100


def read_friction(entry: Entry, fields: Mapping[str, Entry]) -> float | None:
    if all(key in fields for key in FRICTION_KEYS):
        entry.refuse("give `friction` or `friction_angle`, not both")
    if "friction_angle" in fields:
        return math.tan(math.radians(fields["friction_angle"].number(0, 80)))
    if "friction" in fields and fields["friction"].number(0) > 5:
        fields["friction"].refuse("this is a coefficient, such as 0.5; give degrees as `friction_angle`")
    return fields["friction"].number() if "friction" in fields else None


def read_walls(entry: Entry, dim: int) -> dict[str, float]:
    """The friction of each wall that has its own, or one for all walls."""
    names = [wall_name(axis, side) for axis in range(dim) for side in range(2)]
    fields = entry.fields([*FRICTION_KEYS, *names])
    frictions: dict[str, float | None] = dict.fromkeys(names, read_friction(entry, fields))
    for name in fields.keys() & names:
        frictions[name] = read_friction(fields[name], fields[name].fields(FRICTION_KEYS))
    return {name: friction for name, friction in frictions.items() if friction is not None}


def check_solids(parts: Sequence[Part], walls: Entry | None, metadata: Metadata) -> None:
    has_frictions = metadata.has_solids and metadata.wall_friction > 0
    cause = "this model knows only the friction of the walls in its training; soil-2d and soil-3d take any"
    if walls and not has_frictions:
        walls.refuse(cause)
    for part in (part for part in parts if part.solid):
        if part.friction is not None and not has_frictions:
            part.refuse(cause)
        if metadata.has_solids and (not _is_plain(part.name) or re.fullmatch("[xyz]_(min|max)|walls", part.name)):
            part.refuse("its name stands in the results, so it cannot be a wall's, be a dot or have a slash")


def _is_plain(name: str) -> bool:
    """Whether it can be a key in an HDF5 file."""
    return name not in ("", ".") and name.isprintable() and "/" not in name


def read_gauges(section: Entry, metadata: Metadata) -> dict[str, np.ndarray]:
    """Each one's place [dim], with NaN along the axes that it spans."""
    level = ["xyz"[axis] for axis in range(metadata.dim) if axis != metadata.down[0]]
    gauges = {}
    for name, entry in section.fields().items():
        fields = entry.fields(level)
        if not fields or not _is_plain(name):
            entry.refuse(f"expected a name without a slash, and a place such as {{{level[0]}: 40}}")
        gauges[name] = np.array([fields[axis].number() if axis in fields else np.nan for axis in "xyz"[: metadata.dim]])
    if len(gauges) > MOST_GAUGES:
        section.refuse(f"the limit is {MOST_GAUGES} gauges")
    return gauges


def check_gauges(top: Mapping[str, Entry], gauges: Mapping[str, np.ndarray], metadata: Metadata) -> None:
    lower, upper = metadata.wall_positions.T
    for name, place in gauges.items():
        for axis in np.flatnonzero((place < lower) | (place > upper)):
            cause = f"it is outside the bounds, {lower[axis]:.10g} to {upper[axis]:.10g} in {'xyz'[axis]}"
            top["gauges"].fields()[name].refuse(cause)
