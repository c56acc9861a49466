"""Room on the output's disk for positions and fields, which may be larger than memory or than /tmp."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from gns_kan.runtime.errors import InputError


class ScratchFrames(NamedTuple):
    """Where one quantity of a run lies in the file, in which the quantities of each frame follow each other."""

    shape: tuple[int, ...]
    """[frames, particles, width]."""
    dtype: np.dtype
    offset: int
    """Of the first frame, in bytes."""
    stride: int
    """From one frame to the next, in bytes."""

    def view(self, mapped: np.ndarray) -> np.ndarray:
        """The array, from the bytes that `Scratch.mapped` gives."""
        strides = self.stride, self.shape[2] * self.dtype.itemsize, self.dtype.itemsize
        return np.ndarray(self.shape, self.dtype, mapped, self.offset, strides)


class Scratch(NamedTuple):
    """One file for all runs, as a process may have only so many open."""

    file: IO[bytes]
    output: Path

    def append(self, array: np.ndarray) -> int:
        """Returns the byte at which the array begins, which is aligned for any type."""
        offset = self.file.seek(-self.file.tell() % 8, 1)
        rest = memoryview(array.tobytes())
        with _naming(self.output):
            while rest:  # an unbuffered file may take only a part at a time
                rest = rest[self.file.write(rest) :]
        return offset

    def mapped(self) -> np.ndarray:
        """All the bytes. They stay readable after the file is closed."""
        return np.memmap(self.file, np.uint8, "c")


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
