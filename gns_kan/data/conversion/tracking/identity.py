"""Which row of a frame is which particle, by the column of ids that the particles' motion bears out."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.tables.frame import Frame, is_id
from gns_kan.data.conversion.tracking.following import MARKS, NEW, follow
from gns_kan.data.spacing import nearest_distance
from gns_kan.runtime.errors import InputError

ROWS = "id of the row"
"""Stands for the rows' own order, among the roles of the columns of ids."""


class Particles(NamedTuple):
    """Those of one frame, in the order of their numbers."""

    numbers: np.ndarray
    """[particles]: each one's number in the run, which counts them as they come."""
    columns: dict[str, np.ndarray]
    points: np.ndarray
    """[particles, 2 or 3]."""
    steps: np.ndarray
    """[particles, 2 or 3]: how each has moved since the frame before, or 0."""


def with_row_numbers(frame: Frame) -> dict[str, np.ndarray]:
    """The frame's columns. Unless one is named as the id, the rows' order may stand for it."""
    return frame.columns if "id" in frame.columns else {ROWS: np.arange(frame.count)} | frame.columns


class Matcher:
    """Finds the particles of each frame of a run in the frame before.

    A name does not tell an id from a row number or a cell's id. So every column that may be one is a candidate, for as
    long as its values are distinct. Where candidates disagree, that which moves the particles least abruptly stays.
    """

    def __init__(self) -> None:
        self.candidates: list[str] = []
        """Roles, the likeliest first."""
        self.by_motion = False
        """Whether the count has changed with no ids, so that the rows' order says nothing any more."""

    def start(self, name: str, columns: dict[str, np.ndarray]) -> None:
        """At a frame whose particles are all new."""
        roles = self.candidates if self.candidates and set(self.candidates) <= set(columns) else filter(is_id, columns)
        self.candidates = [role for role in roles if len(np.unique(columns[role])) == len(columns[role])]
        if not self.candidates:
            raise _given_twice(name, columns)

    def earlier_rows(
        self, name: str, last: Particles, columns: dict[str, np.ndarray], points: np.ndarray
    ) -> np.ndarray | None:
        """[particles]: each one's row among the `last`, or `NEW`. None if no id links the two frames."""
        if self.candidates == [ROWS] and (self.by_motion or len(points) != len(last.points)):
            self.by_motion = True
            return _by_motion(last, columns, points)
        options = {}
        for role in self.candidates:
            if role in columns and (role != ROWS or len(points) == len(last.points)):
                options[role] = _earlier_rows(last.columns[role], columns[role])
        if options.get("id", ...) is None and len(options) == 1:
            raise _given_twice(name, columns)
        found = {role: rows for role, rows in options.items() if rows is not None and rows.max() > NEW}
        if not found:
            return None
        best = _smoothest(list(found.values()), last, points)
        self.candidates = [role for role, rows in found.items() if rows is best or np.array_equal(rows, best)]
        return best


def _by_motion(last: Particles, columns: dict[str, np.ndarray], points: np.ndarray) -> np.ndarray | None:
    """Most solvers add new rows at the end. That is taken to be so if no particle then changes or leaps."""
    expected = last.points + last.steps
    if len(points) >= len(expected):
        own_rows = last.columns[ROWS]
        is_alike = all(np.array_equal(last.columns[role], columns[role][own_rows]) for role in MARKS if role in columns)
        top_speed = np.linalg.norm(last.steps, axis=1).max()
        misses = np.linalg.norm(points[own_rows] - expected, axis=1)
        if is_alike and (not top_speed or misses.max() <= 2 * top_speed):
            return _earlier_rows(own_rows, columns[ROWS])
    return follow(expected, last.columns, points, columns)


def _given_twice(name: str, columns: dict[str, np.ndarray]) -> InputError:
    values, counts = np.unique(columns[next(filter(is_id, columns))], return_counts=True)
    twice = values[counts.argmax()]
    shown = twice if isinstance(twice, str) else f"{twice:.15g}"
    return InputError(
        f"{name}: the id {shown} is given twice; if another column is the id, pass --columns id=NAME, "
        "and if one tells frames apart, --columns time=NAME"
    )


def _earlier_rows(before: np.ndarray, now: np.ndarray) -> np.ndarray | None:
    """None if an id is given twice."""
    if np.array_equal(before, now):
        return np.arange(len(now))
    if (before.dtype.kind == "U") != (now.dtype.kind == "U"):
        return np.full(len(now), NEW)
    if (rows := _rows_by_counting(before, now)) is not None:
        return rows
    order = np.argsort(now)
    ordered = now[order]
    if (ordered[1:] == ordered[:-1]).any():
        return None
    rows = np.empty(len(now), dtype=np.int64)
    if np.array_equal(ordered, before):
        rows[order] = np.arange(len(now))
        return rows
    order_before = np.argsort(before, kind="stable")
    nearest = order_before[np.searchsorted(before[order_before], ordered).clip(max=len(before) - 1)]
    rows[order] = np.where(before[nearest] == ordered, nearest, NEW)
    return rows


def _rows_by_counting(before: np.ndarray, now: np.ndarray) -> np.ndarray | None:
    """Ids that count 1, 2, 3 and so on need no sort. None unless `now` only reorders such ids."""
    if now.dtype.kind == "U" or len(now) != len(before):
        return None
    offsets = now.astype(np.float64) - before[0]
    if not (offsets.min() == 0 and offsets.max() == len(now) - 1):
        return None
    rows = offsets.astype(np.int64)
    return rows if np.array_equal(before.take(rows), now) and np.bincount(rows).all() else None


def _smoothest(options: list[np.ndarray], last: Particles, points: np.ndarray) -> np.ndarray:
    """The root of each miss keeps a few particles that wrap round a periodic box from deciding."""
    disputed = np.any([rows != options[0] for rows in options[1:]], axis=0)
    if not disputed.any():
        return options[0]
    most = max((rows > NEW).sum() for rows in options)
    options = [rows for rows in options if (rows > NEW).sum() > most / 2]
    expected = last.points + last.steps
    misses = [np.linalg.norm(points - expected[rows], axis=1) for rows in options]
    usual = min(np.median(miss[rows > NEW]) for miss, rows in zip(misses, options, strict=True))
    of_a_new_one = max(0.5 * nearest_distance(last.points), 3 * usual)
    costs = [np.where(rows > NEW, miss, of_a_new_one) for miss, rows in zip(misses, options, strict=True)]
    return options[int(np.argmin([np.sqrt(cost[disputed]).sum() for cost in costs]))]


def mean_distance(first: Frame, second: Frame) -> float:
    """Between the places of the same particle in two frames. Infinite if the two share under half of them."""
    offsets = _offsets(first, second)
    return math.inf if offsets is None else float(np.nanmean(np.linalg.norm(offsets, axis=1)))


def extrapolated(first: Frame, second: Frame) -> Frame:
    """The frame after these two, if the particles kept their velocities."""
    offsets = _offsets(first, second)
    points = second.points + (0 if offsets is None else np.nan_to_num(offsets))
    return replace(second, columns=second.columns | dict(zip("xyz", points.T, strict=False)))


def _offsets(first: Frame, second: Frame) -> np.ndarray | None:
    """How each particle of the `second` has moved since the `first`, by the id that moves them least. NaN if new."""
    before = with_row_numbers(first)
    now = with_row_numbers(second)
    options = []
    for role in filter(is_id, before.keys() & now.keys()):
        rows = _earlier_rows(before[role], now[role]) if role != ROWS or first.count == second.count else None
        if rows is not None and (rows > NEW).sum() > min(first.count, second.count) / 2:
            options.append(np.where(rows[:, None] > NEW, second.points - first.points[rows], np.nan))
    return min(options, key=lambda offsets: float(np.nanmean(np.abs(offsets))), default=None)
