"""A file of points: a body's particles, a terrain or an observed deposit."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.frame import Frame
from gns_kan.data.conversion.sources import Series
from gns_kan.data.headings import plain_name
from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import FRICTION
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


class Points(NamedTuple):
    positions: np.ndarray
    """[points, dim]."""
    velocities: np.ndarray | None
    features: dict[int, np.ndarray]
    """[points], by the feature's number, for those that the file has."""


def read_points(path: Path, dim: int, features: Sequence[str] = ()) -> Points:
    """Read a file of one frame. Beside the positions it may have vx, vy and so on, and a model's `features`."""
    series = Series(str(path), [(None, path)])
    frame = _only_frame(series, path, dim)
    velocity_headings = _velocity_headings(frame, dim)
    headings = {plain_name(heading): heading for heading in (*frame.headings.values(), *frame.unused)}
    names = [*features, "friction_angle"] if FRICTION in features else features
    feature_headings = {name: headings[plain_name(name)] for name in names if plain_name(name) in headings}
    if wanted := [*velocity_headings, *feature_headings.values()]:
        frame = next(series.frames(wanted))
    if frame.unused:
        log.info("%s: these columns are not used: %s", path, ", ".join(frame.unused))

    def table(roles: Sequence[str]) -> np.ndarray:
        values = np.stack([frame.columns[role] for role in roles], axis=1).astype(np.float64)
        if not len(values) or not np.isfinite(values).all():
            raise InputError(f"{path}: holds {'values that are not finite' if len(values) else 'no points'}")
        return values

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


def _only_frame(series: Series, path: Path, dim: int) -> Frame:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    frames = series.frames([])
    frame = next(frames)
    if next(frames, None) is not None:
        raise InputError(f"{path}: holds several frames, expected one")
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
