"""From a series of frames to the arrays of one trajectory, holding one frame in memory at a time."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.conversion.columns import Run
from gns_kan.data.conversion.frame import Frame, role_label
from gns_kan.data.conversion.identity import ROWS, Matcher, is_id, points_of
from gns_kan.data.conversion.masses import GRAIN_COLUMNS
from gns_kan.data.conversion.scratch import Scratch, ScratchFrames
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.units import scaled, stated_units
from gns_kan.data.trajectory import as_float32, position_dtype
from gns_kan.runtime.errors import InputError

SPACING_TOLERANCE = 0.02
"""Times are often printed with few digits."""


class Assembled(NamedTuple):
    name: str
    first: Frame
    """With its particles in the order of the positions."""
    positions: ScratchFrames
    """[frames, particles, 2 or 3]."""
    outputs: dict[str, ScratchFrames]
    """The output fields."""
    numbers: list[float]
    """Of the frames, as --frames counts them."""
    dt: float | None
    id_heading: str | None
    """Of the column by which the particles were matched."""
    unused: set[str]
    """The headings of the columns that were not used."""
    varying: set[str]
    """Those of mass, radius, diameter and density that change over the frames."""


class _Mark(NamedTuple):
    """What is kept of each frame, to find the steady stretches."""

    name: str
    number: float
    clock: float
    particles: int
    changed: str | None
    """How its particles or its box differ from those of the frame before."""


def assemble(run: Run, factors: Mapping[str, float], settings: Conversion, scratch: Scratch, bar: Any) -> Assembled:
    """Frames must be evenly spaced, with the same particles. `factors` bring them to the dataset's units."""
    marks: list[_Mark] = []
    first: Frame | None = None
    last: Frame | None = None
    lowest, highest = settings.frames or (-np.inf, np.inf)
    offsets: list[dict[str, int]] = []  # of the arrays of the first two frames
    matcher = Matcher()
    headings: set[str] = set()
    varying: set[str] = set()
    for index, frame in enumerate(run.frames()):
        bar.update(1 / len(run.series.files) if index < len(run.series.files) else 0)
        number = index if frame.number is None else frame.number
        if not lowest <= number <= highest:
            continue
        _require_finite(frame)
        frame, same_particles = matcher.matched(scaled(frame, factors))
        points = points_of(frame)
        if first is None:
            first = frame
            dtype = position_dtype(points.dtype)
        arrays = {"positions": points.astype(dtype)} | _outputs(run, frame)
        written = {name: scratch.append(array) for name, array in arrays.items()}
        if len(offsets) < 2:
            offsets.append(written)
        changed = _change(last, frame, same_particles, settings) if last else None
        if not changed:
            varying |= _varying(last or frame, frame)
        marks.append(_Mark(frame.name, number, number if frame.time is None else frame.time, len(points), changed))
        headings.update(frame.unused, frame.headings.values())
        last = frame
    if first is None or len(marks) < 3:
        within = " in --frames" if settings.frames else ""
        raise InputError(f"{run.series.name}: has {len(marks)} frames{within}, expected 3 or more")
    _require_steady(marks)
    if "density" in varying:  # a fluid's, which says nothing of a grain's mass
        varying.remove("density")
        del first.columns["density"]
    id_role = matcher.candidates[0]
    used = {role: _heading(run, first, role) for role in first.columns if not is_id(role) or role == id_role}
    stored = {
        name: ScratchFrames(
            (len(marks), *array.shape), array.dtype, offsets[0][name], offsets[1][name] - offsets[0][name]
        )
        for name, array in arrays.items()
    }
    return Assembled(
        name=run.series.name,
        first=first,
        positions=stored.pop("positions"),
        outputs=stored,
        numbers=[mark.number for mark in marks],
        dt=None if first.time is None else (marks[-1].clock - marks[0].clock) / (len(marks) - 1),
        id_heading=None if id_role == ROWS else used[id_role],
        unused=headings - set(used.values()),
        varying=varying,
    )


def _outputs(run: Run, frame: Frame) -> dict[str, np.ndarray]:
    """Each output field of the frame, as float32 [particles, width]."""
    return {
        name: as_float32(frame.name, name, np.column_stack([frame.columns[role] for role in roles]))
        for name, roles in run.outputs.items()
    }


def _heading(run: Run, frame: Frame, role: str) -> str:
    return frame.headings.get(f"material {run.further[role]}" if role in run.further else role, role)


def _require_finite(frame: Frame) -> None:
    for role, values in frame.columns.items():
        if not np.isfinite(values).all():
            where = tuple(np.argwhere(~np.isfinite(values))[0])
            raise InputError(f"{frame.name}: {role} is {values[where]} in row {where[0] + 1}, expected a finite number")


def _varying(last: Frame, frame: Frame) -> set[str]:
    roles = {"mass", *GRAIN_COLUMNS} & set(frame.columns)
    return {role for role in roles if not np.allclose(frame.columns[role], last.columns[role], rtol=1e-6, atol=0)}


def _change(last: Frame, frame: Frame, same_particles: bool, settings: Conversion) -> str | None:
    if len(last.columns["x"]) != len(frame.columns["x"]):
        return f"the particle count changes from {len(last.columns['x'])} to {len(frame.columns['x'])}"
    if odd := set(last.columns) ^ set(frame.columns):
        return f"the column {min(odd)} comes or goes"
    if not same_particles:
        return "the particles' id changes"
    for role, values in frame.columns.items():
        if values.shape != last.columns[role].shape:
            return f"the number of components of {role_label(role)} changes"
        if (role == "type" or role.startswith("material")) and not np.array_equal(values, last.columns[role]):
            return f"the particles' {role} changes"
    before = stated_units(last)
    for quantity, unit in stated_units(frame).items():
        if before.get(quantity, unit) != unit:
            return f"the unit of {role_label(quantity)} changes from {before[quantity]} to {unit}"
    return "the box changes (--bounds would fix one)" if last.box != frame.box and not settings.bounds else None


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
        index = min(faults)
        starts = [0, *faults, len(marks)]
        start, end = max(pairwise(starts), key=lambda run: (run[1] - run[0]) * bool(marks[run[0]].particles))
        others = ", ".join(f"{marks[other].number:.15g}" for other in list(faults)[1:6])
        if len(faults) > 6:
            others += ", ..."
        raise InputError(
            f"{faults[index]} between {marks[index - 1].name} and {marks[index].name}"
            f"{f'; frames {others} differ from the one before too' if others else ''}. The longest steady stretch has "
            f"{end - start} frames: pass --frames {marks[start].number:.15g} {marks[end - 1].number:.15g}"
        )
