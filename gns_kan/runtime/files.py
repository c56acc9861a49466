"""Writing one file so that it appears whole or not at all. Commands write their results through `results`."""

import errno
import os
import re
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.locks import Locked, hold_lock

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
"""What a write fails with on a full disk, over a quota, and at a limit on a file's size."""


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or a new folder, and move it to `path` if the block ends without error.

    If `path` is a symbolic link, the link stays and what it points to is replaced.
    """
    target = real_path(path)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with naming_full_disk(path.absolute()):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            for file in files_in(partial):
                flush(file)
            move_over(partial, target)
    finally:
        remove(partial)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Turn a full disk in the block into an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        cause = os.strerror(error.errno)
        raise InputError(f"{path} cannot be written: {cause}; make room, or choose another place") from None


def real_path(path: Path) -> Path:
    """The absolute path that `path` leads to through any symbolic links, whether or not it exists."""
    return Path(os.path.realpath(path))


def files_in(path: Path) -> list[Path]:
    """The files under a folder, or else the file itself, or nothing."""
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in found if file.is_file()]


def flush(path: Path) -> None:
    """Wait until the file is on the disk. A network file system may report a full disk only now."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def move_over(new: Path, target: Path) -> None:
    """Rename `new` to `target`. It takes on the permissions of a file that it replaces."""
    with suppress(OSError):  # there is none, or the file system has no permissions
        shutil.copymode(target, new)
    new.replace(target)


def remove(path: Path) -> None:
    """Delete a temporary file or folder of ours, as far as that can be done."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def remove_partials(folder: Path, names: Container[str]) -> None:
    """Delete what `atomic_path` left of these names when its process was killed. Hold their lock meanwhile."""
    for entry in folder.glob(".*.partial"):
        if (match := re.fullmatch(r"\.(.+)\.\d+\.partial", entry.name)) and match[1] in names:
            remove(entry)


def unused_name(path: Path) -> Path:
    """`path`, or if that exists the first free one with -2, -3 and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not os.path.lexists(name))


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Stop before any work is done if an output would be replaced unasked."""
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another output, or pass --overwrite true")


@contextmanager
def lock_folder(folder: Path, patience: float = 0, name: str = "", flag: str = "--model_path") -> Iterator[None]:
    """Lock a run's folder, or only the result `name` in it, waiting `patience` seconds for it.

    The lock goes with the process, however that ends. The folder is made if need be, and is then removed again
    if it stays empty. `flag` is the one that chose the folder, for the messages.
    """
    real = real_path(folder)
    with ExitStack() as held:
        try:
            for missing in reversed([path for path in (real, *real.parents) if not path.exists()]):
                held.callback(remove_if_empty, missing)
            held.enter_context(hold_lock(real / (f".{name}.lock" if name else ".lock"), patience))
        except Locked:
            what = f", which writes {name}" if name else ""
            raise InputError(
                f"{folder} is in use by another run{what}; wait for it, or choose another {flag}"
            ) from None
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"{folder} cannot be written to: {cause}; choose another {flag}") from None
        yield


def remove_if_empty(folder: Path) -> None:
    """Delete a folder that has nothing in it."""
    with suppress(OSError):
        folder.rmdir()
