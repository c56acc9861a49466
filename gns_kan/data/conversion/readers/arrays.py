"""Frames that are arrays: NumPy's, and the tables of CB-Geo MPM."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from gns_kan.data.conversion.tables.table import Table
from gns_kan.data.formats.hdf5 import MOST_VALUES
from gns_kan.runtime.errors import InputError


def is_cbgeo(path: Path) -> bool:
    """True for a damaged file too, which is then named as a frame that cannot be read."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return "table" in file
    except OSError:
        return True


def read_cbgeo(path: Path) -> Iterator[Table]:
    with h5py.File(path, "r", locking=False) as file:
        table = file["table"]
        if not table.dtype.names or table.ndim != 1 or table.size > MOST_VALUES // 3:
            raise InputError(f"{path}: table is not a table of at most {MOST_VALUES // 3:,} particles")
        rows = table[()]
    yield Table(columns={name: rows[name] for name in rows.dtype.names})


def read_array(path: Path) -> Iterator[Table]:
    """[frames, particles, dim], or one frame [particles, dim]."""
    array = np.lib.format.open_memmap(path, "r")
    if array.ndim not in (2, 3) or array.shape[-1] not in (2, 3) or array.dtype.kind not in "fiu":
        raise InputError(f"{path}: holds {array.dtype} of shape {array.shape}, expected (frames, particles, 2 or 3)")
    for number, points in enumerate(array) if array.ndim == 3 else [(None, array)]:
        yield Table(columns=dict(zip("xyz", np.asarray(points).T, strict=False)), step=number)
