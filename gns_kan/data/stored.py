"""Positions and fields that stay in an HDF5 file, and are read as they are asked for."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.lifetimes import check_frames
from gns_kan.runtime.errors import InputError, first_line

VALUES_TO_A_READ = 2**16
"""In a loop over small frames, so many values are read at once, as each call of HDF5 takes a while."""
MOST_SKIPPED = 1024
"""Particles that are read for nothing, where that saves a call."""


class SharedFile:
    """Opened once in each process that reads it, as a handle does not survive a fork."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._open: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (self.path,)

    def get(self) -> Any:
        import h5py

        if os.getpid() not in self._open:
            self._open[os.getpid()] = h5py.File(self.path, "r", locking=False)
        return self._open[os.getpid()]


@dataclass(frozen=True)
class StoredFrames:
    """[frames, particles, width]. Indexing gives an array, and reads whole frames, only those that it names."""

    file: SharedFile
    key: str
    frames: range
    particles: np.ndarray | None
    """Those to keep, if not all."""
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    before: np.ndarray | None = None
    """Frames in memory that come before the file's, and have negative numbers."""
    gaps: bool = False
    """Whether NaN marks a particle that is not there."""
    further_keys: tuple[str, ...] = ()
    """Of arrays whose components follow those of `key`."""
    lifetimes: np.ndarray | None = None
    """Where a file declares in which of its frames each particle is there, what is read must agree."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.frames), *self.frame_shape

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[np.ndarray]:
        together = max(1, VALUES_TO_A_READ // max(1, math.prod(self.frame_shape)))
        for first in range(0, len(self), together):
            yield from self[first : first + together]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if isinstance(first, int | np.integer):
            frame = self.frames[first]
            return self._read(range(frame, frame + 1))[0][*rest]
        array = self._read(self.frames[first]) if isinstance(first, slice) else np.stack([self[k] for k in first])
        return array[:, *rest]

    def part(self, frames: slice) -> "StoredFrames":
        return replace(self, frames=self.frames[frames])

    def of_particles(self, particles: np.ndarray) -> np.ndarray:
        """`self[:, particles]`, for ascending numbers. Long runs of the other particles are not read."""
        if self.lifetimes is None or self.particles is not None:
            return self[:].take(particles, axis=1)
        parts = [np.empty((len(self), 0, self.frame_shape[1]), self.dtype)]
        for run in np.split(particles, np.flatnonzero(np.diff(particles) > MOST_SKIPPED) + 1):
            if len(run):
                parts.append(self._read(self.frames, slice(run[0], run[-1] + 1)).take(run - run[0], axis=1))
        return np.concatenate(parts, axis=1)

    def after(self, before: np.ndarray) -> "StoredFrames":
        return replace(self, before=before, frames=range(-len(before), self.frames.stop))

    def _read(self, frames: range, particles: slice = slice(None)) -> np.ndarray:
        if self.before is not None and frames and frames[0] < 0:
            return np.concatenate([self.before[frames[0]][None], self._read(frames[1:])]).astype(self.dtype)
        if self.further_keys:
            keys = self.key, *self.further_keys
            return np.concatenate([self._read_key(key, frames, particles) for key in keys], axis=2)
        return self._read_key(self.key, frames, particles)

    def _read_key(self, key: str, frames: range, particles: slice) -> np.ndarray:
        try:
            array = self.file.get()[key][frames.start : frames.stop : frames.step, particles]
        except OSError as error:
            raise InputError(f"{self.file.path}: {key} cannot be read: {first_line(error)}") from None
        array = array.reshape(*array.shape[:2], math.prod(array.shape[2:]))  # a scalar or a tensor becomes a row
        if self.particles is not None:
            array = array[:, self.particles]
        if array.dtype != self.dtype:
            with np.errstate(over="ignore"):  # what float32 cannot hold is refused below
                array = array.astype(self.dtype)
        if self.lifetimes is not None:
            check_frames(str(self.file.path), key, array, frames, self.lifetimes, particles.start or 0)
        elif not self.gaps and not np.isfinite(array).all():
            frame, particle, axis = np.argwhere(~np.isfinite(array))[0]
            raise InputError(
                f"{self.file.path}: {key} holds {array[frame, particle, axis]} "
                f"in frame {frames[frame]}, particle {particle}; expected finite numbers"
            )
        return array
