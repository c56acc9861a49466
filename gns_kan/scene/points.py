"""A file of points: a body's particles, a terrain or an observed deposit."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.finding.series import Series
from gns_kan.data.conversion.readers import reader_of
from gns_kan.data.conversion.readers.text import read_text, read_text_table
from gns_kan.data.conversion.tables.columns import ColumnPicker, ColumnRequest
from gns_kan.data.conversion.tables.frame import Frame
from gns_kan.data.conversion.tables.table import NoPositions, Table
from gns_kan.data.headings import plain_name
from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import FRICTION, Metadata
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

METRES = "m", "metre", "metres", "meter", "meters"


class Points(NamedTuple):
    positions: np.ndarray
    """[points, dim]."""
    velocities: np.ndarray | None
    features: dict[int, np.ndarray]
    """[points], by the feature's number, for those that the file has."""


def read_points(path: Path, metadata: Metadata, features: Sequence[str] = ()) -> Points:
    """Read a file of one frame. Beside the positions it may have vx, vy and so on, and a model's `features`."""
    dim = metadata.dim
    read = partial(_only_frame, _series(path, metadata), path)
    frame = _checked(read([]), path, metadata)
    velocity_headings = _velocity_headings(frame, dim)
    headings = {plain_name(heading): heading for heading in (*frame.headings.values(), *frame.unused)}
    names = [*features, "friction_angle"] if FRICTION in features else features
    feature_headings = {name: headings[plain_name(name)] for name in names if plain_name(name) in headings}
    if wanted := [*velocity_headings, *feature_headings.values()]:
        frame = read(wanted)
    if frame.unused:
        log.info("%s: these columns are not used: %s", path, ", ".join(frame.unused))

    table = partial(_table, frame)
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
    """[points, dim], of terrain or a surface."""
    frame = _only_frame(_series(path, metadata), path, [])
    return _table(_checked(frame, path, metadata), "xyz"[: metadata.dim])


def _series(path: Path, metadata: Metadata) -> Series:
    """A text file may have no headings, or those of a survey."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if reader_of(path) not in (None, read_text):
        return Series.of_file(path)
    dim = metadata.dim
    columns, _ = read_text_table(path)
    headings = _with_axis_names(columns.headings, dim, metadata.down[0])
    if columns.has_no_headings:
        if len(headings) != dim:
            raise InputError(f"{path}: has {len(headings)} columns and no headings, expected {' '.join('xyz'[:dim])}")
        headings = list("xyz"[:dim])
    return Series.of_file(path, lambda _: iter([Table(columns=replace(columns, headings=headings))]))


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


def _table(frame: Frame, roles: Sequence[str]) -> np.ndarray:
    return np.stack([frame.columns[role] for role in roles], axis=1).astype(np.float64)


def _only_frame(series: Series, path: Path, wanted: Sequence[str]) -> Frame:
    frames = series.frames(ColumnPicker(ColumnRequest(material=wanted)))
    try:
        frame = next(frames)
    except NoPositions as error:
        raise InputError(f"{error.cause}; head the coordinates x, y and z") from None
    if next(frames, None) is not None:
        raise InputError(f"{path}: holds several frames, expected one")
    if not frame.count:
        raise InputError(f"{path}: holds no points")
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
