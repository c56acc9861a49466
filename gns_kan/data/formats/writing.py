"""A file that tells of a full disk in a way that its writer survives."""

import io
from typing import IO, Any


def write_all(file: IO[bytes] | io.RawIOBase, data: Any) -> None:
    """An unbuffered file may take only a part at a time. The write after the last part that fits raises."""
    rest = memoryview(data).cast("B")
    while rest:
        rest = rest[file.write(rest) :]


class ForgivingFile:
    """For HDF5, which can crash the process after a write has failed. The failure is kept for `check` instead."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, data: Any) -> int:
        try:
            write_all(self._file, data)
        except OSError as error:
            self._failure = self._failure or error.with_traceback(None)  # which would hold on to HDF5's memory
        return memoryview(data).nbytes

    def truncate(self, size: int) -> int:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._failure = self._failure or error
        return size

    def check(self) -> None:
        """Raise the first failure, if there has been one."""
        if self._failure:
            raise self._failure
