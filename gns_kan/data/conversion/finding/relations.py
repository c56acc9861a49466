"""Series that belong to one run: its pieces, its restarts, and its copies in other formats. The data tell which."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise, takewhile
from pathlib import Path

import numpy as np

from gns_kan.data.conversion.finding.numbering import namesakes
from gns_kan.data.conversion.finding.series import Piece, Series
from gns_kan.data.conversion.tables.columns import ColumnPicker
from gns_kan.data.conversion.tables.frame import Frame, is_id
from gns_kan.data.conversion.tracking.identity import mean_distance
from gns_kan.data.spacing import nearest_distance
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def without_copies(series: Sequence[Series], picker: ColumnPicker) -> list[Series]:
    """Of numbered series that have the same positions, as dumps and VTK files do, that which says most stays."""
    kept: list[tuple[Series, Frame | None]] = []
    for one in series:
        frame = _middle_frame(one, picker) if len(series) > 1 else None
        same = [index for index, (_, other) in enumerate(kept) if frame and other and _are_alike(frame, other)]
        if not same:
            kept.append((one, frame))
        elif _richness(frame) > _richness(kept[same[0]][1]):
            kept[same[0]] = one, frame
    return [one for one, _ in kept]


def _middle_frame(series: Series, picker: ColumnPicker) -> Frame | None:
    if len(series.sets) < 2:
        return None
    try:
        frame = next(replace(series, sets=[series.sets[len(series.sets) // 2]]).frames(picker))
    except InputError:  # which is raised again if that frame is needed
        return None
    return frame if frame.count else None


def _are_alike(first: Frame, second: Frame) -> bool:
    if first.number != second.number or first.count != second.count:
        return False
    dim = min(first.points.shape[1], second.points.shape[1])
    difference = np.sort(first.points[:, :dim], axis=0) - np.sort(second.points[:, :dim], axis=0)
    return bool(np.abs(difference).max() <= 1e-5 * np.abs(first.points).max())  # text often has six digits


def _richness(frame: Frame | None) -> tuple[int, ...]:
    return (frame.box is not None, len(frame.columns)) if frame else ()


def are_pieces(series: Sequence[Series], picker: ColumnPicker) -> bool:
    """Whether they have the same steps and different particles, in the first frame where several have any."""
    lengths = [len(one.sets) for one in series]
    if any(one.is_still for one in series) or np.ptp(lengths) > max(1, lengths[0] // 10):
        return False
    readers = [one.frames(picker) for one in series]
    try:
        while (verdict := _share_a_frame(readers)) is None:
            pass
    except (InputError, StopIteration):
        return False
    return verdict


def _share_a_frame(readers: Sequence[Iterator[Frame]]) -> bool | None:
    """Of the next frame of each. None if that cannot tell."""
    numbers = set()
    places: dict[float | str, bytes] = {}
    filled = 0
    for reader in readers:
        frame = next(reader)
        numbers.add(frame.number)
        role = next(filter(is_id, frame.columns), None)
        if len(numbers) > 1 or (frame.count and not role):
            return False
        if role and frame.count:
            own = dict(zip(frame.columns[role].tolist(), map(bytes, frame.points), strict=True))
            both = own.keys() & places.keys()
            if any(own[key] != places[key] for key in both) or len(both) == len(own) == len(places):
                return False
            filled += not places or len(both) < min(len(own), len(places)) / 2  # those few are ghosts
            places |= own
    return True if filled > 1 else None


def joined(series: Sequence[Series], has_phases: bool) -> Series:
    """One run, with each of the `series` as a piece of its frames."""
    series = sorted(series, key=lambda one: one.is_still)
    changing = [one for one in series if not one.is_still]
    if len({one.is_numbered for one in changing}) != 1 or (len(changing) < len(series) and len(changing[0].sets) < 2):
        raise InputError(f"{_named(series)}: to be joined, all need a file for each frame, or all a file of all frames")
    by_number = [
        {index if files.number is None else files.number: files for index, files in enumerate(one.sets)}
        for one in series
    ]
    labels = _labels(series)
    sets = []
    for number in sorted(set().union(*by_number[: len(changing)])):
        pieces: dict[str, Piece] = {}
        for one, own, label in zip(series, by_number, labels, strict=True):
            parts = list(own.get(number, one.sets[0]).pieces.values())
            if number not in own and not one.is_still:  # reading that frame will say that the file is missing
                parts = [parts[0]._replace(path=Path(one.name.replace("*", f"{number:.15g}")))]
            pieces |= {label if len(parts) == 1 else f"{label} {index}": part for index, part in enumerate(parts)}
        sets.append(next(own[number] for own in by_number if number in own)._replace(pieces=pieces))
    log.info("Joined as the pieces of one run: %s", _named(series))
    return Series(_pattern(series), sets, changing[0].is_numbered, has_phases)


def _pattern(series: Sequence[Series]) -> str:
    """One that fits all of their names, within the folder that they share."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*(one.name for one in series), strict=False))
    return "".join(letters[0] for letters in shared).rstrip("*") + "*"


def _labels(series: Sequence[Series]) -> list[str]:
    """A word for each: its files' name without the number, or else its folder's."""
    stems = [Path(one.name).stem.replace("*", "").strip("_-. ") for one in series]
    options = stems, [Path(one.name).parent.name for one in series], [Path(one.name).name for one in series]
    return next((names for names in options if len(set(names)) == len(names)), [one.name for one in series])


def differ_in_words(series: Sequence[Series]) -> bool:
    """As PartFluid and PartBound do, and the files of ranks do not."""
    return len(namesakes(Path(one.name) for one in series)) > 1


def chained(series: Sequence[Series], picker: ColumnPicker) -> Series | None:
    """One run, if each of these files of many frames goes on from another, as after a restart."""
    starts = {}
    try:
        for one in series:
            first = next(one.frames(picker))
            if first.number in starts:
                return None
            starts[first.number or 0] = one
        ordered = [starts[number] for number in sorted(starts)]
        if len(ordered) < 2 or not all(_goes_on(*pair, picker) for pair in pairwise(ordered)):
            return None
    except InputError:  # which is raised again when that file is read
        return None
    log.info("Joined as one run and its restarts: %s", _named(ordered))
    return Series(_pattern(ordered), [files for one in ordered for files in one.sets], has_phases=ordered[0].has_phases)


def _goes_on(earlier: Series, later: Series, picker: ColumnPicker) -> bool:
    """Whether `later` starts as near to a frame of `earlier` as that is to the one before."""
    start = next(later.frames(picker))
    steps: deque[float] = deque(maxlen=2)
    try:
        for frame in earlier.unparsed(earlier.sets[-1], picker):
            if frame.step is None or frame.step > (start.number or 0):
                break
            steps.append(frame.step)
    except InputError:  # as a crash leaves it
        pass
    if len(steps) < 2 or (start.number or 0) - steps[1] > 1.02 * (steps[1] - steps[0]):
        return False
    before, last = islice(earlier.frames(picker, (steps[0], steps[1])), 2)
    if not (before.count and last.count and start.count):
        return False
    return mean_distance(last, start) <= 2 * mean_distance(before, last) + 0.1 * nearest_distance(last.points)


def _named(series: Sequence[Series]) -> str:
    names = [one.name for one in series]
    return ", ".join(names) if len(names) <= 4 else f"{names[0]} to {names[-1]} ({len(names)} of them)"
