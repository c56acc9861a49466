"""The files of one run, read as frames."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.finding.frame_files import Unparsed, frames_in
from gns_kan.data.conversion.readers import Read, reader_of
from gns_kan.data.conversion.readers.text import read_text
from gns_kan.data.conversion.tables.columns import ColumnPicker
from gns_kan.data.conversion.tables.frame import Frame, is_id, role_label
from gns_kan.data.conversion.tables.table import CutShort
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

Window = tuple[float, float]
"""The first and the last frame to read, by their numbers."""
ALL_FRAMES = -math.inf, math.inf
ID_IN_PIECE = "id in its piece"
"""The role of an id that also tells the pieces apart, for phases that each count their particles from 0."""


class Piece(NamedTuple):
    path: Path
    read: Read


class FileSet(NamedTuple):
    """Files that are read side by side: one, or one for each rank, part or phase."""

    pieces: Mapping[str, Piece]
    """By the name of the rank, part or phase."""
    number: float | None = None
    """In the files' names."""
    time: float | None = None


@dataclass(frozen=True)
class Series:
    """The files of one trajectory."""

    name: str
    sets: list[FileSet]
    """In order of time."""
    is_numbered: bool = False
    """Whether each set is the one frame that has its number, so that it need not be opened to find that."""
    has_phases: bool = False
    """Whether pieces without a column of types are each of a type, which has the piece's name."""
    is_mesh: bool = False
    is_still: bool = False
    """Whether it is one frame that stands for all of a run's, as that of a boundary does."""

    @classmethod
    def of_file(cls, path: Path, read: Read | None = None) -> "Series":
        """A file of no known kind is taken for a table of text."""
        return cls(str(path), [FileSet({path.name: Piece(path, read or reader_of(path) or read_text)})])

    @property
    def first_file(self) -> Path:
        return next(iter(self.sets[0].pieces.values())).path

    @property
    def files(self) -> list[Path]:
        return [piece.path for files in self.sets for piece in files.pieces.values()]

    def frames(self, picker: ColumnPicker, window: Window = ALL_FRAMES) -> Iterator[Frame]:
        """Each has its number. Reading ends where the numbers leave the `window`."""
        lowest, highest = window
        sets = [files for files in self.sets if not self.is_numbered or lowest <= (files.number or 0) <= highest]
        seen = 0
        given = 0
        for files in sets:
            before = seen
            try:
                for frame in self.unparsed(files, picker):
                    number = next(number for number in (frame.step, files.number, seen) if number is not None)
                    seen += 1
                    if lowest <= number <= highest:
                        parsed = frame.parse()
                        yield replace(parsed, number=number, time=parsed.time if files.time is None else files.time)
                        given += 1
                    if given and not lowest <= number < highest:
                        return
            except CutShort as error:
                if not given or (files is not self.sets[-1] and (self.is_numbered or seen == before)):
                    raise
                log.info("%s. The frames before it are used.", error)

    def unparsed(self, files: FileSet, picker: ColumnPicker) -> Iterator[Unparsed]:
        readers = [frames_in(piece.path, piece.read, picker) for piece in files.pieces.values()]
        if len(readers) == 1 and not self.has_phases:
            yield from readers[0]
            return
        paths = [piece.path for piece in files.pieces.values()]
        for pieces in zip_longest(*readers):
            if None in pieces:
                raise CutShort(f"{paths[pieces.index(None)]}: ends before the other pieces of its run")
            for path, piece in zip(paths, pieces, strict=True):
                if piece.step is not None and piece.step != pieces[0].step:
                    raise InputError(f"{paths[0]} has step {pieces[0].step} where {path} has step {piece.step}")
            yield Unparsed(pieces[0].step, partial(self._joined, dict(zip(files.pieces, pieces, strict=True))))

    def _joined(self, pieces: Mapping[str, Unparsed]) -> Frame:
        frames = [piece.parse() for piece in pieces.values()]
        labelled = enumerate(zip(pieces, frames, strict=True))
        filled = [self._marked(frame, index, label) for index, (label, frame) in labelled if frame.count]
        if not filled:  # a rank may have no particles
            return frames[0]
        first = filled[0]
        for frame in filled:
            if odd := {role for role in set(frame.columns) ^ set(first.columns) if not role.startswith("id ")}:
                raise InputError(
                    f"only one of {first.name} and {frame.name} has the column {role_label(min(odd))}; "
                    f"pass --skip {role_label(min(odd))}"
                )
            if frame.units != first.units:
                raise InputError(f"{first.name} and {frame.name} differ in their units; write them in the same")
        roles = [role for role in first.columns if all(role in frame.columns for frame in filled)]
        columns = {role: np.concatenate([frame.columns[role] for frame in filled]) for role in roles}
        return replace(first, columns=_without_ghosts(columns))

    def _marked(self, frame: Frame, index: int, label: str) -> Frame:
        """With columns that say which piece its particles are from."""
        columns = dict(frame.columns)
        headings = dict(frame.headings)
        if self.has_phases and "type" not in columns:
            columns["type"] = np.full(frame.count, label)
        if (ids := next((role for role in columns if is_id(role)), None)) and columns[ids].dtype.kind != "U":
            columns[ID_IN_PIECE] = columns[ids].astype(np.float64) + index * 2.0**36
            headings[ID_IN_PIECE] = headings[ids]
        return replace(frame, columns=columns, headings=headings)


def _without_ghosts(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A rank may also write its copies of its neighbours' particles, which have the same id and the same position."""
    if "id" not in columns:
        return columns
    order = np.argsort(columns["id"])
    is_copy = columns["id"][order[1:]] == columns["id"][order[:-1]]
    for axis in set("xyz") & set(columns) if is_copy.any() else ():
        is_copy &= columns[axis][order[1:]] == columns[axis][order[:-1]]
    if not is_copy.any():
        return columns
    return {role: np.delete(values, order[1:][is_copy], axis=0) for role, values in columns.items()}
