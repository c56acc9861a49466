"""Naming the arrays and files of the user's data that are not used."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from deeponet.data.arrays import VERSION_KEY
from deeponet.data.settings import Data
from deeponet.data.sources import SPELLINGS, ArraySource, array_files, has_split_files, is_named_for, locate, whole_file

log = logging.getLogger(__name__)

MOST_NAMES = 30


def log_unused_arrays(reads: Iterable[tuple[ArraySource, Sequence[str]]]) -> None:
    """Log what else the files hold. Each of `reads` is a source and the entries that are read from it."""
    unused: dict[Path, list[str]] = {}
    for source, entries in reads:
        used = {VERSION_KEY, *filter(None, map(source.stored_name, entries))}
        lists = {name.rpartition("/")[0] for name in used}  # those with an item that is used
        names = unused.get(source.file.path, source.file.names)
        unused[source.file.path] = [
            name for name in names if name not in used | lists and name.rpartition("/")[0] not in used
        ]
    for path, names in unused.items():
        _log(path, names)


def log_unused_data(data: Data, splits: Sequence[str]) -> None:
    """Log the arrays and files that belong to no split. Of a folder, only the files of `splits` are opened."""
    path = data.path()
    if has_split_files(path):
        strays = [file for file in array_files(path) if not any(is_named_for(file, split) for split in SPELLINGS)]
        _log(path, [file.name for file in [*strays, *path.glob("*.npy")]])
        sources = [locate(data, split) for split in splits]
    elif "all" in splits:
        sources = [whole_file(data, "all")]
    else:
        sources = [locate(data, "train") or whole_file(data, "train"), locate(data, "valid"), locate(data, "test")]
    log_unused_arrays((source, [*data.inputs, *data.outputs, *data.points]) for source in sources if source)


def _log(path: Path, names: Sequence[str]) -> None:
    if len(names) > MOST_NAMES:
        names = [*names[:MOST_NAMES], f"and {len(names) - MOST_NAMES} more"]
    if names:
        log.warning("Left out of %s: %s", path, ", ".join(names))
