"""From a series of frames to one steady run, holding one frame in memory at a time."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.conversion.finding.series import Series
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.tables.columns import ColumnPicker
from gns_kan.data.conversion.tables.frame import Frame, is_id, role_label
from gns_kan.data.conversion.tables.units import scaled, stated_units
from gns_kan.data.conversion.tracking.identity import ROWS
from gns_kan.data.conversion.tracking.restarts import find_restart, goes_back
from gns_kan.data.conversion.tracking.scratch import Scratch
from gns_kan.data.conversion.tracking.timeline import Mark, Timeline, steady_frames
from gns_kan.data.conversion.tracking.tracks import Tracks
from gns_kan.data.headings import plain_name

log = logging.getLogger(__name__)


class Assembled(NamedTuple):
    name: str
    first: Frame
    """The first frame that has particles, without them."""
    timeline: Timeline
    tracks: Tracks
    id_heading: str | None
    """Of the column by which the particles were matched."""
    unused: set[str]
    """The headings of the columns that were not used."""


def first_frame(series: Series, picker: ColumnPicker, settings: Conversion) -> Frame:
    """The first that has particles, without them. It shows the run's columns and units."""
    frames = (frame for frame in series.frames(picker, settings.window) if frame.count)
    frame = next(frames, Frame(name=series.name, columns={}))
    return replace(frame, columns=dict.fromkeys(frame.columns, np.empty(0)))


def assemble(
    series: Series,
    picker: ColumnPicker,
    first: Frame,
    factors: Mapping[str, float],
    settings: Conversion,
    scratch: Scratch,
    bar: Any,
) -> Assembled:
    """`factors` bring the frames to the dataset's units."""
    tracks = Tracks(scratch, may_wrap=bool(set(settings.periodic or []) - {"none"}))
    run = _Run(tracks, settings)
    headings: set[str] = set()
    for frame in _with_progress(series, series.frames(picker, settings.window), bar):
        run.add(scaled(frame, factors))
        headings.update(frame.unused, (heading for role, heading in frame.headings.items() if is_id(role)))
    flat = tracks.is_flat
    wraps = tracks.may_wrap or any(side.periodic and not flat[axis] for axis, side in enumerate(first.box or ()))
    timeline = steady_frames(series.name, run.marks, not wraps, " in --frames" if settings.frames else "")
    id_role = tracks.matcher.candidates[0]
    id_heading = None if id_role == ROWS else first.headings.get(id_role, role_label(id_role))
    if "density" in tracks.varying:
        headings.add(first.headings["density"])
    if timeline.dt is None and "time" in first.headings:
        headings.add(first.headings["time"])
    return Assembled(series.name, first, timeline, tracks, id_heading, headings - {id_heading})


def _with_progress(series: Series, frames: Iterator[Frame], bar: Any) -> Iterator[Frame]:
    """Moves the bar on by 1. In a file of many frames, a frame's share is estimated from its number of values."""
    share = 1 / len(series.sets)
    size = sum(path.stat().st_size for path in series.files if path.is_file()) if len(series.sets) < 10 else 0
    done = 0.0
    for frame in frames:
        if size and not series.is_numbered:
            share = 9 * frame.count * (len(frame.headings) + len(frame.unused)) / size  # characters in a number
        step = min(share, (1 - done) / 2 if size else 1 - done)
        bar.update(step)
        done += step
        yield frame
    bar.update(max(0, 1 - done))


class _Run:
    """The frames so far, without those that a restart has replaced."""

    def __init__(self, tracks: Tracks, settings: Conversion) -> None:
        self.tracks = tracks
        self.settings = settings
        self.marks: list[Mark] = []
        self._last: Frame | None = None
        self._has_times = "time" not in map(plain_name, settings.skip or [])
        self._step_offset = 0.0
        self._time_offset = 0.0

    def add(self, frame: Frame) -> None:
        frame = self._with_true_time(frame)
        fault = None
        if self.marks and goes_back(self.marks[-1], frame):
            restart = find_restart(self.marks, frame, self.tracks)
            if restart is None:
                fault = "the steps or times go back, and the particles do not go on from an earlier frame,"
                self._count_on(frame, 1)
            else:
                self._go_back(frame, restart.mark, restart.frames_on)
                if restart.frames_on == 0:
                    return
        record, change = self.tracks.add(frame)
        if frame.count:
            if self._last and not change:
                change = _change(self._last, frame, self.settings)
            self._last = frame
        number = frame.number or 0
        time = None if frame.time is None else frame.time + self._time_offset
        self.marks.append(
            Mark(frame.name, number, frame.time, number + self._step_offset, time, record, fault or change)
        )

    def _with_true_time(self, frame: Frame) -> Frame:
        """A time that has not risen by the second frame is something else, such as a temperature."""
        if self._has_times and len(self.marks) == 1 and (frame.number or 0) > self.marks[0].number:
            self._has_times = not goes_back(self.marks[0], frame)
        return frame if self._has_times else replace(frame, time=None)

    def _go_back(self, frame: Frame, index: int, frames_on: int | None) -> None:
        replaced = len(self.marks) - 1 - index
        del self.marks[index + 1 :]
        last = self.marks[-1]
        if replaced:
            self.tracks.go_back_to(last.record)
            log.info(
                "%s: the run starts again here, and replaces the %d frames after %s", frame.name, replaced, last.name
            )
        elif frame.number == last.number:
            log.info("%s: is there twice, and is used once", frame.name)
        else:
            log.info("%s: goes on from %s, with a new count of steps or times", frame.name, last.name)
        if frames_on is None:
            self._step_offset = last.step - last.number
            self._time_offset = (last.time or 0) - (last.written_time or 0)
        else:
            self._count_on(frame, frames_on)
        if frames_on == 0:  # so that the next frame does not seem to go back too
            self.marks[-1] = last._replace(number=frame.number or 0, written_time=frame.time)

    def _count_on(self, frame: Frame, frames_on: int) -> None:
        """Set the offsets by which `frame` comes so many frames after the last."""
        last = self.marks[-1]
        before = self.marks[max(0, len(self.marks) - 2)]
        self._step_offset = last.step + frames_on * (last.step - before.step) - (frame.number or 0)
        if last.time is not None and before.time is not None and frame.time is not None:
            self._time_offset = last.time + frames_on * (last.time - before.time) - frame.time


def _change(last: Frame, frame: Frame, settings: Conversion) -> str | None:
    """How the units or the box differ from those of the frame before."""
    if last.units != frame.units:
        before = stated_units(last)
        for quantity, unit in stated_units(frame).items():
            if before.get(quantity, unit) != unit:
                return f"the unit of {role_label(quantity)} changes from {before[quantity]} to {unit}"
    return "the box changes (--bounds would fix one)" if last.box != frame.box and not settings.bounds else None
