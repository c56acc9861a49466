"""Which function reads which kind of frame file. Other packages may add theirs."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

from gns_kan.data.conversion.readers import arrays, gsd, lammps, mercury, ply, pysph, text, vtk, xyz
from gns_kan.data.conversion.tables.table import Table
from gns_kan.runtime.errors import InputError, first_line

Read = Callable[[Path], Iterator[Table]]
ENTRY_POINTS = "gns_kan.readers"


class _Reader(NamedTuple):
    patterns: tuple[str, ...]
    read: Read
    accepts: Callable[[Path], bool] | None = None


_READERS = [
    _Reader(("*.vtk", "*.vtp", "*.vtu", "*.pvtp", "*.pvtu"), vtk.read_vtk),
    _Reader(("*.csv", "*.tsv"), text.read_text),
    _Reader(("*.npy",), arrays.read_array),
    _Reader(("*.ply",), ply.read_ply),
    _Reader(("*.gsd",), gsd.read_gsd),
    _Reader(("*.xyz", "*.extxyz"), xyz.read_xyz, xyz.is_xyz),
    _Reader(("*.data", "*.data[0-9.]*"), mercury.read_mercury, mercury.is_mercury),
    _Reader(("*.hdf5", "*.npz"), pysph.read_pysph, pysph.is_pysph),
    _Reader(("*.h5", "*.hdf5"), arrays.read_cbgeo, arrays.is_cbgeo),
    _Reader(("*.dump", "*.dump.gz", "*.lammpstrj", "*.lammpstrj.gz"), lammps.read_dump),
    _Reader(("*",), lammps.read_dump, lammps.is_dump),
]
"""The first that fits a file reads it."""


def register_reader(*patterns: str, accepts: Callable[[Path], bool] | None = None) -> Callable[[Read], Read]:
    """A decorator that has `convert` read files whose names fit one of the `patterns`, such as "*.mine", with it.

    The function takes a path, and yields a `Table` for each frame in the file. It wins over the built-in readers.
    Where other formats have such names too, `accepts(path)` says whether a file is of this one.
    """
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise ValueError("a reader needs a pattern of file names, as in @register_reader('*.mine')")

    def register(read: Read) -> Read:
        _READERS.insert(0, _Reader(tuple(pattern.lower() for pattern in patterns), read, accepts))
        return read

    return register


def reader_of(path: Path) -> Read | None:
    _import_plugins()
    for reader in _READERS:
        fits = any(fnmatchcase(path.name.lower(), pattern) for pattern in reader.patterns)
        if fits and (reader.accepts is None or reader.accepts(path)):
            return reader.read
    return None


def known_files() -> str:
    """For a message."""
    suffixes = (pattern[1:] for reader in _READERS for pattern in reader.patterns if re.fullmatch(r"\*\.\w+", pattern))
    return ", ".join(sorted(set(suffixes)))


@cache
def _import_plugins() -> None:
    """Installed packages name the modules that register their readers."""
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:  # another package's code may raise anything
            raise InputError(
                f"the reader {entry.name} cannot be loaded from {entry.value}: {first_line(error)}; "
                "mend or uninstall its package"
            ) from None
