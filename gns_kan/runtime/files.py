"""Writing files so that they appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, count
from pathlib import Path

from gns_kan.runtime.errors import InputError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, and move it to `path` if the block ends without error."""
    path = path.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
        if partial.is_dir() and path.is_dir() and any(path.iterdir()):  # the files that it has besides are kept
            for file in partial.iterdir():
                file.replace(path / file.name)
        else:
            partial.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise InputError(f"{path} cannot be written: {os.strerror(error.errno)}") from None
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def unused_name(path: Path) -> Path:
    """`path`, or if that exists the first free one with -2, -3 and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Stop before any work is done if an output would be replaced unasked."""
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another output, or pass --overwrite true")


def lock_folder(folder: Path, patience: float = 0) -> AbstractContextManager[object]:
    """Hold a run's folder, waiting `patience` seconds for it. The lock goes with the process, however that ends."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(patience)
    except Timeout:
        raise InputError(f"{folder} is in use by another run; wait for it, or choose another --model_path") from None
