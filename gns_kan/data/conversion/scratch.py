"""Room on the output's disk for positions, which may be larger than memory or than /tmp."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from gns_kan.runtime.errors import InputError


class Scratch(NamedTuple):
    """One file for all runs, as a process may have only so many open."""

    file: IO[bytes]
    output: Path

    def start_array(self) -> int:
        """The byte at which the next array begins, aligned for any type."""
        return self.file.seek(-self.file.tell() % 8, 1)

    def append(self, array: np.ndarray) -> None:
        rest = memoryview(array.tobytes())
        with _naming(self.output):
            while rest:  # an unbuffered file may take only a part at a time
                rest = rest[self.file.write(rest) :]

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
