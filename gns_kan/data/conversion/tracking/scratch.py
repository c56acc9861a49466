"""Room on the output's disk for positions and fields, which may be larger than memory or than /tmp."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numba import njit

from gns_kan.data.stored import SharedFile, StoredFrames
from gns_kan.runtime.errors import InputError


class Stored(NamedTuple):
    """Where an array lies in the file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Record(NamedTuple):
    """One frame of a source, with a row for each particle that it has."""

    numbers: Stored
    """Of those particles, in rising order. Frames with the same particles share it."""
    arrays: dict[str, Stored]
    """The "positions", and the output fields."""


Blend = Sequence[tuple[Record, float]]
"""A frame of a trajectory, as a weighted sum of the source's."""


class Scratch(SharedFile):
    """One file for all runs, as a process may have only so many open."""

    def __init__(self, file: IO[bytes], output: Path) -> None:
        super().__init__(output)
        self.file = file
        self.output = output
        self._arrays: dict[str, _Frames] = {}

    def get(self) -> Any:
        return self._arrays

    def append(self, array: np.ndarray) -> Stored:
        offset = self.file.seek(0, 2)
        rest = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        with _naming(self.output):
            while rest:  # an unbuffered file may take only a part at a time
                rest = rest[self.file.write(rest) :]
        return Stored(offset, array.shape, array.dtype)

    def read(self, stored: Stored) -> np.ndarray:
        array = np.empty(stored.shape, stored.dtype)
        self.file.seek(stored.offset)
        rest = array.reshape(-1).view(np.uint8).data
        while rest:
            rest = rest[self.file.readinto(rest) :]  # type: ignore[attr-defined]
        return array

    def frames(self, name: str, blends: Sequence[Blend], numbers: np.ndarray, components: slice) -> StoredFrames:
        """The quantity `name` of the particles with those `numbers`, which is NaN where one is absent."""
        like = next(record.arrays[name] for blend in blends for record, _ in blend if record.arrays)
        shape = len(numbers), len(range(like.shape[1])[components])
        key = f"{name} {len(self._arrays)}"
        self._arrays[key] = _Frames(self, name, blends, numbers, components, shape, like.dtype)
        return StoredFrames(self, key, range(len(blends)), None, shape, like.dtype, gaps=True)


@dataclass(frozen=True)
class _Frames:
    """Stands in for an array of an HDF5 file."""

    scratch: Scratch
    name: str
    blends: Sequence[Blend]
    numbers: np.ndarray
    components: slice
    frame_shape: tuple[int, int]
    dtype: np.dtype

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        frames, particles = index
        blends = self.blends[frames]
        values = np.empty((len(blends), *self.frame_shape), self.dtype)
        for frame, blend in zip(values, blends, strict=True):
            if len(blend) == 1:
                self._fill(frame, blend[0][0])
            else:
                frame[:] = sum(weight * self._fill(frame, record).astype(float) for record, weight in blend)
        return values[:, particles]

    def _fill(self, frame: np.ndarray, record: Record) -> np.ndarray:
        if not record.arrays:
            frame[:] = np.nan
            return frame
        rows = self.scratch.read(record.arrays[self.name])[:, self.components]
        numbers = self.scratch.read(record.numbers)
        if np.array_equal(numbers, self.numbers):
            frame[:] = rows
        else:
            _place(np.ascontiguousarray(rows), numbers, frame, self.numbers)
        return frame


@njit(cache=True, nogil=True)
def _place(rows: Any, numbers: Any, frame: Any, wanted: Any) -> None:
    """Give each row of the `frame` the one of the `rows` that has its number, or NaN. Both lists of numbers rise."""
    row = 0
    for place, number in enumerate(wanted):
        while row < len(numbers) and numbers[row] < number:
            row += 1
        is_there = row < len(numbers) and numbers[row] == number
        for component in range(frame.shape[1]):
            frame[place, component] = rows[row, component] if is_there else np.nan


@contextmanager
def open_scratch(output: Path) -> Iterator[Scratch]:
    """The system removes the file when its last user has gone, however the process ends. We never delete it."""
    folder = next(path for path in (output, *output.absolute().parents) if path.is_dir())
    with _naming(output):
        file = tempfile.TemporaryFile(prefix=".", dir=folder, buffering=0)  # noqa: SIM115
    with file:
        yield Scratch(file, output)


@contextmanager
def _naming(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}; choose another --output_path") from None
