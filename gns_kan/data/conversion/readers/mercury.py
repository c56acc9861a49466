"""MercuryDPM's .data files.

A frame is a header line and a line for each particle. The header has the number of particles, the time, and the
corners of the domain. That domain is not a set of walls, so no box is given. There are no ids.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from gns_kan.data.conversion.readers.lines import frame_starts
from gns_kan.data.conversion.tables.table import Columns, CutShort, Table
from gns_kan.data.formats.hdf5 import MOST_VALUES
from gns_kan.runtime.errors import InputError, first_line

_DIM_OF_HEADER_WIDTH = {6: 2, 8: 3}
_ROW_WIDTH_OF_DIM = {2: 8, 3: 14}


def is_mercury(path: Path) -> bool:
    """Whether the file starts as MercuryDPM's do. LAMMPS and others use the suffix .data too."""
    with path.open(encoding="utf-8", errors="replace") as file:
        header = file.readline(1024)
        first_row = file.readline(1024)
    try:
        count, _, dim = _parse_header(header)
    except ValueError:
        return False
    return count == 0 or len(first_row.split()) == _ROW_WIDTH_OF_DIM[dim]


def read_mercury(path: Path) -> Iterator[Table]:
    for name, header, lines in frame_starts(path, "utf-8"):
        if not header.endswith("\n"):
            raise CutShort(f"{name}: is cut short, within its header")
        try:
            count, time, dim = _parse_header(header)
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None
        # MercuryDPM ends every line, so one without an end may have lost digits.
        rows = [row for row in islice(lines, count) if row.endswith("\n")]
        if len(rows) < count:
            raise CutShort(f"{name}: is cut short, after {len(rows)} of {count} particles")
        yield Table(columns=partial(_parse_rows, name, rows, dim), time=time)


def _parse_header(line: str) -> tuple[int, float, int]:
    """The number of particles, the time, and the number of axes."""
    words = line.split()
    if len(words) not in _DIM_OF_HEADER_WIDTH or not words[0].isdecimal():
        raise ValueError(f"expected a count, a time and the domain's corners, found {line.strip()[:40]!r}")
    count = int(words[0])
    if count > MOST_VALUES // 3:
        raise ValueError(f"{count:,} particles are past the limit of {MOST_VALUES // 3:,}")
    numbers = [float(word) for word in words]
    return count, numbers[1], _DIM_OF_HEADER_WIDTH[len(words)]


def _parse_rows(name: str, rows: list[str], dim: int) -> Columns:
    width = _ROW_WIDTH_OF_DIM[dim]
    try:
        values = np.loadtxt(rows, ndmin=2, comments=None) if rows else np.empty((0, width))
    except ValueError as error:
        raise InputError(f"{name}: {first_line(error).partition('; use `usecols`')[0]}") from None
    if values.shape != (len(rows), width):
        raise InputError(f"{name}: expected {len(rows)} rows of {width} numbers, found {values.shape}")
    columns = {axis: values[:, index] for index, axis in enumerate("xyz"[:dim])}
    columns["velocity"] = values[:, dim : 2 * dim]
    columns["radius"] = values[:, 2 * dim]
    if dim == 2:  # the file counts clockwise, to suit MercuryDPM's viewer
        columns["angle"] = -values[:, 5]
        columns["angular_velocity"] = -values[:, 6]
    else:
        columns["euler_angles"] = values[:, 7:10]
        columns["angular_velocity"] = values[:, 10:13]
    columns["type"] = values[:, -1]  # the species, unless the simulation put something else there
    return columns
