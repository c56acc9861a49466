"""From a series of frames to the arrays of one trajectory, holding one frame in memory at a time."""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.conversion.frame import Frame
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.sources import Series
from gns_kan.data.trajectory import position_dtype
from gns_kan.runtime.errors import InputError

SPACING_TOLERANCE = 0.02
"""Times are often printed with few digits."""


class Assembled(NamedTuple):
    name: str
    positions: np.ndarray
    """[frames, particles, 2 or 3], mapped from a scratch file."""
    first: Frame
    """With its particles in the order of the positions."""
    dt: float | None


class _Mark(NamedTuple):
    """What is kept of each frame, to find the steady stretches."""

    name: str
    number: float
    clock: float
    particles: int
    changed: str | None
    """How its particles or its box differ from those of the frame before."""


def assemble(series: Series, settings: Conversion, scratch: Path, bar: Any) -> Assembled:
    """Particles are ordered by id, and frames must be evenly spaced with the same particles."""
    marks: list[_Mark] = []
    first = last = None
    lowest, highest = settings.frames or (-np.inf, np.inf)
    with scratch.open("wb") as file:
        for index, frame in enumerate(series.frames(settings.material_fields or [])):
            bar.update(1 / len(series.files) if index < len(series.files) else 0)
            number = index if frame.number is None else frame.number
            if not lowest <= number <= highest:
                continue
            points = _sorted_points(frame)
            if first is None:
                first, dtype, dim = frame, position_dtype(points.dtype), points.shape[1]
            points.astype(dtype).tofile(file)
            clock = number if frame.time is None else frame.time
            marks.append(_Mark(frame.name, number, clock, len(points), _change(last or frame, frame, settings)))
            last = frame
    if first is None or len(marks) < 3:
        raise InputError(
            f"{series.name}: has {len(marks)} frames{' in --frames' * bool(settings.frames)}, expected 3 or more"
        )
    _require_steady(marks)
    dt = None if first.time is None else (marks[-1].clock - marks[0].clock) / (len(marks) - 1)
    return Assembled(
        series.name, np.memmap(scratch, dtype, "c", shape=(len(marks), marks[0].particles, dim)), first, dt
    )


def _sorted_points(frame: Frame) -> np.ndarray:
    """Also sorts the frame's columns."""
    for role, values in frame.columns.items():
        if not np.isfinite(values).all():
            row = np.flatnonzero(~np.isfinite(values))[0]
            raise InputError(f"{frame.name}: {role} is {values[row]} in row {row + 1}, expected a finite number")
    if "id" in frame.columns:
        order = np.argsort(frame.columns["id"])
        frame.columns.update({role: values[order] for role, values in frame.columns.items()})
        for twice in frame.columns["id"][1:][np.diff(frame.columns["id"]) == 0][:1]:
            raise InputError(f"{frame.name}: the id {twice:.15g} is given twice")
    return np.stack([frame.columns[axis] for axis in "xyz" if axis in frame.columns], axis=1)


def _change(last: Frame, frame: Frame, settings: Conversion) -> str | None:
    if len(last.columns["x"]) != len(frame.columns["x"]):
        return f"the particle count changes from {len(last.columns['x'])} to {len(frame.columns['x'])}"
    if odd := set(last.columns) ^ set(frame.columns):
        return f"the column {min(odd)} comes or goes"
    for role, values in frame.columns.items():
        if (role in ("id", "type") or role.startswith("material")) and not np.array_equal(values, last.columns[role]):
            return f"the particles' {role} changes"
    walls = [[side for side in each.box or () if side[2] != "open"] for each in (last, frame)]
    return "the box changes (--bounds would fix one)" if walls[0] != walls[1] and not settings.bounds else None


def _require_steady(marks: list[_Mark]) -> None:
    gaps = np.diff([mark.clock for mark in marks])
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    faults = {}
    for index, (gap, mark) in enumerate(zip(gaps, marks[1:], strict=True), start=1):
        if mark.changed:
            faults[index] = mark.changed
        elif not (gap > 0 and abs(gap - usual) <= SPACING_TOLERANCE * usual):
            faults[index] = f"frames are unevenly spaced, by {gap:.15g} and not {usual:.15g},"
    if not faults and not marks[0].particles:
        raise InputError(f"{marks[0].name}: holds no particles")
    if faults:
        index, starts = min(faults), [0, *faults, len(marks)]
        start, end = max(pairwise(starts), key=lambda run: (run[1] - run[0]) * bool(marks[run[0]].particles))
        others = ", ".join(f"{marks[other].number:.15g}" for other in list(faults)[1:6]) + ", ..." * (len(faults) > 6)
        raise InputError(
            f"{faults[index]} between {marks[index - 1].name} and {marks[index].name}"
            f"{f'; frames {others} differ from the one before too' if others else ''}. The longest steady stretch has "
            f"{end - start} frames: pass --frames {marks[start].number:.15g} {marks[end - 1].number:.15g}"
        )
