"""Evenly spaced frames from those that a solver wrote."""

import logging
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.tracking.scratch import Record
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

SPACING_TOLERANCE = 0.02
"""Of the usual gap between frames."""


class Mark(NamedTuple):
    """What is kept of each frame of a source."""

    name: str
    number: float
    """As it is written, and as --frames counts it."""
    written_time: float | None
    step: float
    """The number, counted on where the solver began again from 0."""
    time: float | None
    """Counted on likewise."""
    record: Record
    fault: str | None
    """Why it cannot follow the frame before."""

    @property
    def particles(self) -> int:
        return self.record.numbers.shape[0]


class Timeline(NamedTuple):
    marks: list[Mark]
    """Those that are used."""
    dt: float | None
    """Their spacing in time, or for uneven ones a round figure near it."""
    is_even: bool

    def stencils(self, dt: float | None) -> tuple[np.ndarray, np.ndarray]:
        """For each frame of the trajectory, the indices of the marks that it is made of and their weights.

        Both are [frames, 1]. For uneven marks they are [frames, 4]: cubics give frames that are `dt` apart.
        """
        if self.is_even or dt is None:
            return np.arange(len(self.marks))[:, None], np.ones((len(self.marks), 1))
        known = np.array([mark.time for mark in self.marks], dtype=float)
        times = known[0] + dt * np.arange(math.floor((known[-1] - known[0]) / dt + 0.02) + 1)
        indices = (np.searchsorted(known, times) - 2).clip(0, len(known) - 4)[:, None] + np.arange(4)
        weights = np.ones(indices.shape)
        for own, other in np.argwhere(~np.eye(4, dtype=bool)):
            weights[:, own] *= (times - known[indices[:, other]]) / (known[indices[:, own]] - known[indices[:, other]])
        return indices, weights


def steady_frames(name: str, marks: list[Mark], may_resample: bool, within: str) -> Timeline:
    """Empty frames at the ends, and frames that are out of step, are left out. A run that lacks one is refused."""
    filled = [index for index, mark in enumerate(marks) if mark.particles]
    if marks and not filled:
        raise InputError(f"{marks[0].name}: holds no particles")
    marks = marks[filled[0] : filled[-1] + 1] if marks else []
    if (
        len(marks) > 3
        and marks[-1].particles < marks[-2].particles
        and len({mark.particles for mark in marks[:-1]}) == 1
    ):
        last = marks.pop()
        log.info(
            "%s: has only %d of %d particles, so it is left out as cut short",
            last.name,
            last.particles,
            marks[0].particles,
        )
    if len(marks) < 3:
        raise InputError(f"{name}: has {len(marks)} frames{within}, expected 3 or more")
    marks = _with_dips_marked(marks)
    is_timed = all(mark.time is not None for mark in marks)
    clock = np.array([mark.time if is_timed else mark.step for mark in marks], dtype=float)
    if any(mark.fault for mark in marks[1:]):
        raise _unsteady(marks, clock, only_faults=is_timed and may_resample)
    kept = list(range(len(marks))) if is_timed and _is_even_but_for_rounding(clock) else _in_step(clock)
    if is_timed and may_resample and not (kept and _is_even_but_for_rounding(clock[kept])):
        apart = _well_apart(clock)
        if len(apart) > 3 and not _lacks_a_frame(marks, clock):
            return Timeline([marks[index] for index in apart], float(f"{np.median(np.diff(clock[apart])):.2g}"), False)
    if not kept:
        raise _unsteady(marks, clock, only_faults=False)
    if left_out := sorted(set(range(len(marks))) - set(kept)):
        more = f" and {len(left_out) - 1} more" if len(left_out) > 1 else ""
        log.info("Left out, as out of step with the other frames: %s%s", marks[left_out[0]].name, more)
    dt = float(clock[kept[-1]] - clock[kept[0]]) / (len(kept) - 1) if is_timed else None
    return Timeline([marks[index] for index in kept], dt, True)


def _with_dips_marked(marks: list[Mark]) -> list[Mark]:
    """Particles that are gone for just one frame have not left: that frame's file is incomplete."""
    counts = np.array([mark.particles for mark in marks])
    around = np.minimum(counts[:-2], counts[2:])
    is_lone = (counts != counts[0]).sum() == 1
    is_deep = (counts[1:-1] < 0.8 * around - 5) & (np.abs(counts[:-2] - counts[2:]) <= 0.02 * around)
    marks = list(marks)
    for index in np.flatnonzero((counts[1:-1] < around) & (is_deep | is_lone)) + 1:
        fault = f"the particle count drops from {counts[index - 1]} to {counts[index]} for one frame"
        marks[index : index + 2] = [mark._replace(fault=fault) for mark in marks[index : index + 2]]
    return marks


def _usual_gap(clock: np.ndarray) -> float:
    gaps = np.sort(np.diff(clock))
    return gaps[(len(gaps) - 1) // 2]


def _in_step(clock: np.ndarray) -> list[int]:
    """The frames that are the usual gap apart, from the first or second to the end or the last but one; or none."""
    usual = _usual_gap(clock)
    for first in (0, 1):
        kept = [first]
        for index in range(first + 1, len(clock)):
            late = clock[index] - clock[kept[-1]] - usual
            if abs(late) <= SPACING_TOLERANCE * usual:
                kept.append(index)
            elif late > 0 and index < len(clock) - 1:
                break
        else:
            if len(kept) >= 3:
                return kept
    return []


def _is_even_but_for_rounding(times: np.ndarray) -> bool:
    """Times are often printed with few digits, or stored as float32."""
    gaps = np.diff(times)
    largest = np.abs(times).max()
    latest = times[np.abs(times) > 10 ** np.floor(np.log10(largest)) - 1e-12 * largest][-20:]
    units = 10 ** (np.floor(np.log10(largest)) - np.arange(9))
    digit = next((unit for unit in units if np.allclose(latest / unit, np.rint(latest / unit), rtol=1e-12)), 0)
    rounding = 2 * digit if digit < SPACING_TOLERANCE * gaps.mean() else digit * (digit <= gaps.mean() / 2)
    return bool(np.ptp(gaps) <= max(1.01 * rounding, 1e-3 * gaps.mean(), 2.5e-7 * largest))


def _well_apart(times: np.ndarray) -> list[int]:
    """A frame that nearly coincides with the one before it would only magnify rounding."""
    least = 0.1 * _usual_gap(times)
    kept = [0]
    for index in range(1, len(times)):
        if times[index] - times[kept[-1]] > least:
            kept.append(index)
    return kept


def _lacks_a_frame(marks: Sequence[Mark], times: np.ndarray) -> bool:
    """Whether a gap is about twice the usual in steps that are mostly regular, or in time where that is regular."""
    step_gaps = np.diff([mark.step for mark in marks])
    usual = np.median(step_gaps)
    if (step_gaps == usual).mean() > 0.7 and step_gaps.max() > 1.8 * usual:
        return True
    gaps = np.diff(times)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, 2, constant_values=np.median(gaps)), 5)[
        :, [0, 1, 3, 4]
    ]
    is_regular = around.max(axis=1) < 1.3 * around.min(axis=1)
    return bool((is_regular & (gaps > 1.8 * around.max(axis=1)))[1:].any())  # a solver may start slowly


def _unsteady(marks: Sequence[Mark], clock: np.ndarray, only_faults: bool) -> InputError:
    usual = _usual_gap(clock)
    faults = {}
    for index, gap in enumerate(np.diff(clock), start=1):
        if fault := marks[index].fault:
            faults[index] = fault
        elif not only_faults and not abs(gap - usual) <= SPACING_TOLERANCE * usual:
            faults[index] = f"frames are unevenly spaced, by {gap:.15g} and not {usual:.15g},"
    index = min(faults, default=1)
    others = ", ".join(f"{marks[other].number:.15g}" for other in list(faults)[1:6]) + ", ..." * (len(faults) > 6)
    # --frames cannot name what follows a counter's reset.
    named = next(
        (later for later in range(1, len(marks)) if marks[later].number <= marks[later - 1].number), len(marks)
    )
    starts = [0, *(start for start in faults if start < named), named]
    start, end = max(pairwise(starts), key=lambda stretch: stretch[1] - stretch[0])
    advice = f"The longest steady stretch has {end - start} frames"
    if end - start >= 3:
        advice += f": pass --frames {marks[start].number:.15g} {marks[end - 1].number:.15g}"
    return InputError(
        f"{faults.get(index, 'frames are unevenly spaced')} between {marks[index - 1].name} and {marks[index].name}"
        f"{f'; frames {others} differ from the one before too' if others else ''}. {advice}"
    )
