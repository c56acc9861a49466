"""Where a run goes on when its steps or times go back: from an earlier frame, or from its last with a new count."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gns_kan.data.conversion.tables.frame import Frame
from gns_kan.data.conversion.tracking.identity import extrapolated, mean_distance
from gns_kan.data.conversion.tracking.timeline import Mark
from gns_kan.data.conversion.tracking.tracks import Tracks
from gns_kan.data.spacing import nearest_distance


class Restart(NamedTuple):
    mark: int
    """The index of the last frame that stays."""
    frames_on: int | None
    """From that frame to the new one: 0 if it is written again, and 1 if it is the next. None if its step says so."""


def goes_back(last: Mark, frame: Frame) -> bool:
    has_times = last.written_time is not None and frame.time is not None
    return (frame.number or 0) <= last.number or (has_times and (frame.time or 0) <= (last.written_time or 0))


def find_restart(marks: Sequence[Mark], frame: Frame, tracks: Tracks) -> Restart | None:
    """By which frame the particles of `frame` are nearest to. None if they follow from none."""
    by_step = (frame.number or 0) <= marks[-1].number
    clock = [mark.number if by_step else mark.written_time or 0 for mark in marks]
    now = (frame.number if by_step else frame.time) or 0
    earlier = next((index for index in reversed(range(len(marks))) if clock[index] <= now), None)
    options = []
    if earlier is not None:
        restart = Restart(earlier, 0 if math.isclose(clock[earlier], now) else None)
        stored = _frames_up_to(earlier, marks, tracks)
        if not (frame.count and stored[-1].count):
            return restart
        allowed = _motion(stored) * (1 if restart.frames_on == 0 else 2) + 0.1 * nearest_distance(frame.points)
        options.append((mean_distance(stored[-1], frame), allowed, restart))
    stored = _frames_up_to(len(marks) - 1, marks, tracks)
    if frame.count and all(one.count for one in stored):
        slack = 0.01 * nearest_distance(frame.points)
        options.append((mean_distance(stored[-1], frame), 0.05 * _motion(stored) + slack, Restart(len(marks) - 1, 0)))
        if len(stored) == 3:
            miss = _miss(*stored)
            options.append((_miss(stored[1], stored[2], frame), 3 * miss + slack, Restart(len(marks) - 1, 1)))
    if not options:
        return None
    distance, allowed, restart = min(options, key=lambda option: option[0])
    return restart if distance <= allowed else None


def _frames_up_to(index: int, marks: Sequence[Mark], tracks: Tracks) -> list[Frame]:
    """That one and the two before it."""
    return [tracks.frame_of(mark.record) for mark in marks[max(0, index - 2) : index + 1]]


def _motion(frames: Sequence[Frame]) -> float:
    """How far the particles have gone in the last frame."""
    distance = mean_distance(*frames[-2:]) if len(frames) > 1 and frames[-2].count else 0
    return distance if math.isfinite(distance) else 0


def _miss(first: Frame, second: Frame, third: Frame) -> float:
    """How far the particles of the `third` frame are from where steady motion would have brought them."""
    return mean_distance(extrapolated(first, second), third)
