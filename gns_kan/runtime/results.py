"""The one way in which commands write results: into the user's folder, under a lock, each file whole.

    with open_results(folder, ["a.json", "a.png"], overwrite) as results:  # refuses before the work
        ...  # work, and write results.staging / "a.json" and "a.png"
        results.publish()

The folder itself is never replaced, so it may be a link, a mount point or the working directory. Runs that write
results of different names can share it.
"""

import errno
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gns_kan.runtime import files
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.signals import uninterrupted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Results:
    """Files that are being made for a folder."""

    folder: Path
    names: Sequence[str]
    """The files' names, in the order in which they appear. A name that ends in a slash is a folder of files."""
    scratch: Path
    """A hidden folder in `folder`, for temporary files. It is deleted at the end, or by the next run after a kill."""

    @property
    def staging(self) -> Path:
        """Where the results are written, under their own names, until they are published."""
        return self.scratch / "new"

    def publish(self, earlier: Iterable[Path] = ()) -> None:
        """Move what was written into the folder. Those of the `earlier` files that nothing replaces are deleted."""
        staged = [file for name in self.names for file in files.files_in(self.staging / name)]
        targets = [self.folder / file.relative_to(self.staging) for file in staged]
        stale = sorted(set(earlier) - set(targets))
        for file in staged:
            files.flush(file)
        with uninterrupted():
            for file in stale:
                file.unlink(missing_ok=True)
            for file, target in zip(staged, targets, strict=True):
                _move(file, target)
            for subfolder in {file.parent for file in stale} - {self.folder}:
                files.remove_if_empty(subfolder)
        if stale:
            shown = ", ".join(str(file.relative_to(self.folder)) for file in stale[:4])
            more = f" and {len(stale) - 4:,} more" if len(stale) > 4 else ""
            log.info("Deleted from %s, as part of the earlier result: %s%s", self.folder, shown, more)


@contextmanager
def open_results(
    folder: Path,
    names: Sequence[str],
    overwrite: bool,
    *,
    lock_name: str | None = None,
    patience: float = 0,
    flag: str = "--output_path",
) -> Iterator[Results]:
    """Reserve `names` in `folder`, or refuse if they cannot be written, are in use, or would be replaced unasked.

    Two runs exclude each other if they have the same `lock_name`, which is by default the first of the names.
    One waits `patience` seconds for the other. `flag` is the one that chose the folder, for the messages.
    """
    lock_name = lock_name or names[0].rstrip("/")
    results = Results(folder, names, folder / f".{lock_name}.partial")
    with files.lock_folder(folder, patience, lock_name, flag), files.naming_full_disk(folder):
        files.refuse_existing([folder / name for name in names], overwrite)
        for name in names:
            _refuse_unwritable(folder / name, name.endswith("/"), flag)
        files.remove_partials(folder, {name.rstrip("/") for name in names})
        files.remove(results.scratch)
        try:
            results.staging.mkdir(parents=True)
            yield results
        except InputError as error:  # users know a file by the place that they chose for it
            message = str(error).replace(str(results.staging.absolute()), str(folder))
            raise InputError(message.replace(str(results.staging), str(folder))) from None
        finally:
            with uninterrupted():
                files.remove(results.scratch)


@contextmanager
def result_file(path: Path, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> Iterator[Path]:
    """`open_results` for one file: yields the name to write to, and publishes at the end.

    A file among the command's `inputs` is never replaced.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder; --output_file takes the name of a file")
    if path.exists() and any(source and Path(source).exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is one of the command's inputs; choose another --output_file")
    with open_results(path.parent, [path.name], overwrite, flag="--output_file") as results:
        yield results.staging / path.name
        results.publish()


def check_result_file(path: Path, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> None:
    """Refuse now what `result_file` would refuse later."""
    with result_file(path, overwrite, inputs):
        pass


@contextmanager
def open_empty_folder(folder: Path, names: Sequence[str]) -> Iterator[Results]:
    """`open_results` for a result that needs a folder to itself, such as a dataset.

    Hidden files, and the `lost+found` of a mount point, do not count.
    """

    def refuse_used() -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} exists and is not an empty folder; choose another --output_path")
        used = [entry.name for entry in folder.glob("[!.]*") if entry.name != "lost+found"]
        if used:
            raise InputError(
                f"{folder} exists and is not an empty folder, as it holds {min(used)}; choose another --output_path"
            )

    refuse_used()
    with open_results(folder, names, overwrite=True, lock_name="dataset") as results:
        refuse_used()  # another run may have finished just before the lock was taken
        yield results


def _refuse_unwritable(path: Path, is_folder: bool, flag: str) -> None:
    """Refuse a `path` of the wrong kind, or one that leads to a read-only folder. The lock has tested its parent."""
    real = files.real_path(path)
    if os.path.lexists(real) and not (real.is_dir() if is_folder else real.is_file()):
        kind = "a folder" if is_folder else "a plain file"
        raise InputError(f"{path} exists and is not {kind}; move it away, or choose another {flag}")
    if is_folder and real.exists():
        home = real
    elif path.is_symlink():
        home = real.parent
    else:
        return
    if not os.access(home, os.W_OK | os.X_OK):
        raise InputError(f"{path} cannot be written: {home} is missing or read-only; choose another {flag}")


def _move(file: Path, target: Path) -> None:
    real = files.real_path(target)
    real.parent.mkdir(exist_ok=True)
    try:
        files.move_over(file, real)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        files.remove_partials(real.parent, [real.name])
        with files.atomic_path(target) as partial, file.open("rb") as source, partial.open("wb") as copy:
            shutil.copyfileobj(source, copy)  # a link leads to another file system
