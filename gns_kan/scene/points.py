"""A file of points: a body's particles, a terrain or an observed deposit."""

import csv
import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.frame import Frame
from gns_kan.data.conversion.sources import Series
from gns_kan.data.conversion.tables import read_text_table
from gns_kan.data.headings import plain_name
from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import FRICTION, Metadata
from gns_kan.runtime.errors import InputError, first_line

log = logging.getLogger(__name__)

TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".xyz", ".dat"
METRES = "m", "metre", "metres", "meter", "meters"
NUMBER = r"\s*([-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?)?\s*"
"""Or an empty cell."""


class Points(NamedTuple):
    positions: np.ndarray
    """[points, dim]."""
    velocities: np.ndarray | None
    features: dict[int, np.ndarray]
    """[points], by the feature's number, for those that the file has."""


def read_points(path: Path, metadata: Metadata, features: Sequence[str] = ()) -> Points:
    """Read a file of one frame. Beside the positions it may have vx, vy and so on, and a model's `features`."""
    dim = metadata.dim
    series = Series(str(path), [(None, path)])
    frame = _checked(_only_frame(series, path), path, metadata)
    velocity_headings = _velocity_headings(frame, dim)
    headings = {plain_name(heading): heading for heading in (*frame.headings.values(), *frame.unused)}
    names = [*features, "friction_angle"] if FRICTION in features else features
    feature_headings = {name: headings[plain_name(name)] for name in names if plain_name(name) in headings}
    if wanted := [*velocity_headings, *feature_headings.values()]:
        frame = next(series.frames(wanted))
    if frame.unused:
        log.info("%s: these columns are not used: %s", path, ", ".join(frame.unused))

    table = partial(_table, path, frame)
    positions = table("xyz"[:dim])
    velocities = table([f"material {heading}" for heading in velocity_headings]) if velocity_headings else None
    found = {name: table([f"material {heading}"])[:, 0] for name, heading in feature_headings.items()}
    if FRICTION in features and "friction_angle" in found:
        if FRICTION in found or not ((found["friction_angle"] >= 0) & (found["friction_angle"] <= 89)).all():
            raise InputError(f"{path}: expected friction_angle from 0 to 89 degrees, or else {FRICTION}")
        found[FRICTION] = np.tan(np.radians(found["friction_angle"]))
    if RELATIVE_MASS in features and "mass" in frame.columns:
        masses = table(["mass"])[:, 0]
        if masses.min() <= 0:
            raise InputError(f"{path}: mass must be above 0, got {masses.min():g}")
        found.setdefault(RELATIVE_MASS, masses / masses.mean())
    return Points(positions, velocities, {index: found[name] for index, name in enumerate(features) if name in found})


def read_coordinates(path: Path, metadata: Metadata) -> np.ndarray:
    """[points, dim], of terrain or a surface. A text file may have no headings, or those of a survey."""
    dim = metadata.dim
    if path.suffix.lower() not in TEXT_SUFFIXES or not path.is_file():
        return read_points(path, metadata).positions
    try:
        table = read_text_table(path)
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: cannot be read as UTF-8 text: {first_line(error)}") from None
    cells = table.headings
    if all(re.fullmatch(NUMBER, cell) for cell in cells):
        if (count := sum(bool(cell.strip()) for cell in cells)) != dim:
            raise InputError(f"{path}: has {count} columns and no headings, expected {' '.join('xyz'[:dim])}")
        first_line_again = (table.delimiter or " ").join(cells)
        headings = [*"xyz"[:dim], *(f"empty {column}" for column in range(dim, len(cells)))]
        table = table._replace(headings=headings, lines=[first_line_again, *table.lines])
    else:
        table = table._replace(headings=_with_axis_names(cells, dim, metadata.down[0]))
    return _table(path, _checked(table.frame(), path, metadata), "xyz"[:dim])


def _with_axis_names(headings: list[str], dim: int, up: int) -> list[str]:
    """Surveyors' words become the names of axes, unless the table has those too. Units stay."""
    across = 1 if up == 2 else 2
    words = {0: "easting|east|distance|chainage|station", up: "elevation|elev|height|altitude|level"}
    words |= {across: "northing|north"} if dim == 3 else {up: f"{words[up]}|z"}
    for axis, pattern in words.items():
        name = "xyz"[axis]
        if not any(re.match(rf"\s*{name}\b", heading, re.I) for heading in headings):
            headings = [re.sub(rf"^\s*({pattern})\b", name, heading, flags=re.I) for heading in headings]
    return headings


def _table(path: Path, frame: Frame, roles: Sequence[str]) -> np.ndarray:
    values = np.stack([frame.columns[role] for role in roles], axis=1).astype(np.float64)
    if not len(values) or not np.isfinite(values).all():
        raise InputError(f"{path}: holds {'values that are not finite' if len(values) else 'no points'}")
    return values


def _only_frame(series: Series, path: Path) -> Frame:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    frames = series.frames([])
    frame = next(frames)
    if next(frames, None) is not None:
        raise InputError(f"{path}: holds several frames, expected one")
    return frame


def _checked(frame: Frame, path: Path, metadata: Metadata) -> Frame:
    dim = metadata.dim
    for unit in {frame.units.get(axis, "m") for axis in "xyz"} - set(METRES) if metadata.scalable else ():
        raise InputError(f"{path}: its coordinates are in {unit}, and the scene is in metres")
    if dim == 3 and "z" not in frame.columns:
        raise InputError(f"{path}: has no column z")
    for name in ("z", "type") if dim == 2 else ("type",):
        if len(np.unique(frame.columns.get(name, []))) > 1:
            raise InputError(f"{path}: its points differ in {name}, expected {dim}D points of one kind")
    return frame


def _velocity_headings(frame: Frame, dim: int) -> list[str]:
    patterns = [rf"\s*v(el|elocity|elocities)?[_: -]?({axis}|{number})\b.*" for number, axis in enumerate("xyz"[:dim])]
    found = [next((name for name in frame.unused if re.fullmatch(pattern, name, re.I)), "") for pattern in patterns]
    if any(found) and not all(found):
        raise InputError(f"{frame.name}: has a velocity along some axes only")
    return found if all(found) else []
