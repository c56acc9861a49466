"""XYZ trajectories, plain or extended, as LAMMPS, OVITO and ASE write them.

A frame is a line with the number of particles, a comment line, and a line for each particle. In extended XYZ the
comment has pairs of keys and values, which name the columns and give the box. ASE parses those pairs. Its reader of
whole frames is not used, as it takes only chemical elements for species.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.conversion.readers.lines import frame_starts
from gns_kan.data.conversion.tables.table import BoxAxis, Columns, CutShort, Table
from gns_kan.data.formats.hdf5 import MOST_VALUES
from gns_kan.runtime.errors import InputError, first_line, needs_extra

_EXTENDED = re.compile(r"\b(properties|lattice)\s*=", re.IGNORECASE)
_STEP = re.compile(r"(?<![^\s,])(?:time_?)?step\s*[:=]\s*(\d+)(?![^\s,])", re.IGNORECASE)
_TIME = re.compile(r"(?<![^\s,])time\s*[:=]\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?![^\s,])", re.IGNORECASE)
_PROPERTY = r"([^:]+):([RISL]):([1-9]\d{0,3})"

_DTYPE_OF_KIND = {"R": "f8", "I": "i8", "S": "O", "L": "O"}
"""Real, integer, string and logical. Objects hold words of any length."""
_HEADINGS = {"species": "type", "masses": "mass", "Z": "atomic_number"}


class _Property(NamedTuple):
    name: str
    kind: str
    components: int


def is_xyz(path: Path) -> bool:
    """Whether the file starts as a trajectory does. Bare lists of points, such as terrain, use the suffix .xyz too."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        count = file.readline(1024).strip()
        comment = file.readline(2**16)
        first_row = file.readline(2**16)
    if not count.isdecimal():
        return False
    return int(count) == 0 or bool(_EXTENDED.search(comment)) or len(first_row.split()) >= 4


def read_xyz(path: Path) -> Iterator[Table]:
    for name, line, lines in frame_starts(path, "utf-8-sig"):
        if not line.strip().isdecimal():
            raise InputError(f"{name}: expected the number of particles, found {line.strip()[:40]!r}")
        count = int(line)
        if count > MOST_VALUES // 3:
            raise InputError(f"{name}: {count:,} particles are past the limit of {MOST_VALUES // 3:,}")
        comment = next(lines, "")
        rows = list(islice(lines, count))
        if rows and not rows[-1].endswith("\n") and len(rows[-1].split()) < len(rows[0].split()):
            rows.pop()
        if len(rows) < count or not comment:
            raise CutShort(f"{name}: is cut short, after {len(rows)} of {count} particles")
        yield _table(name, comment, rows)


def _table(name: str, comment: str, rows: list[str]) -> Table:
    pairs = _parse_pairs(name, comment) if _EXTENDED.search(comment) else {}
    step = _STEP.search(comment)
    time = _TIME.search(comment)
    return Table(
        columns=partial(_parse_rows, name, rows, pairs.get("properties")),
        step=int(step[1]) if step else None,
        time=float(time[1]) if time else None,
        box=_box(name, pairs) if "lattice" in pairs else None,
    )


def _parse_pairs(name: str, comment: str) -> dict[str, Any]:
    """The values in an extended comment line, by their keys in lower case."""
    with needs_extra("xyz", f"{name}: reading extended XYZ"):
        from ase.io.extxyz import key_val_str_to_dict

    try:
        pairs = key_val_str_to_dict(comment)
    except (ValueError, IndexError) as error:
        raise InputError(f"{name}: cannot read the comment line: {first_line(error)}") from None
    return {key.lower(): value for key, value in pairs.items()}


def _box(name: str, pairs: dict[str, Any]) -> tuple[BoxAxis, ...] | None:
    """The periodic axes. The format does not say whether the other sides are walls."""
    try:
        lattice = np.array(pairs["lattice"], dtype=float).reshape(3, 3)
        origin = np.array(pairs.get("origin", [0, 0, 0]), dtype=float).reshape(3)
        periodic = np.array(pairs.get("pbc", [True] * 3), dtype=bool).reshape(3)  # the format's default
    except ValueError:
        raise InputError(f"{name}: expected 9 numbers for Lattice, 3 for Origin and 3 flags for pbc") from None
    lengths = np.diag(lattice)
    periodic &= lattice.any(axis=0)  # a flat box has no third vector
    if not periodic.any():
        return None
    tilts = lattice - np.diag(lengths)
    if np.abs(tilts).max() > 1e-9 * lengths.max() or lengths.min() < 0:  # a right angle leaves rounding errors
        raise InputError(f"{name}: the Lattice is tilted, and only rectangular boxes along the axes are modelled")
    return tuple(
        BoxAxis(lower, lower + length, periodic=True) if is_periodic else BoxAxis(None, None, periodic=False)
        for lower, length, is_periodic in zip(origin.tolist(), lengths.tolist(), periodic, strict=True)
    )


def _declared_properties(name: str, declared: str) -> list[_Property]:
    """From the likes of `species:S:1:pos:R:3`."""
    if not re.fullmatch(f"{_PROPERTY}(:{_PROPERTY})*", declared):
        raise InputError(f"{name}: expected Properties such as species:S:1:pos:R:3, found {declared[:200]!r}")
    return [_Property(heading, kind, int(components)) for heading, kind, components in re.findall(_PROPERTY, declared)]


def _plain_properties(name: str, rows: list[str]) -> list[_Property]:
    """A species and a position. Further columns have no names, and are called by their place, from 1."""
    first_row = rows[0].split() if rows else []
    if first_row and re.fullmatch(r"[-+]?\d*\.\d.*", first_row[0]):
        raise InputError(f"{name}: a row starts with {first_row[0]}, expected a species and then x, y and z")
    further = [_Property(f"column_{place}", "R", 1) for place in range(5, len(first_row) + 1)]
    return [_Property("species", "S", 1), _Property("pos", "R", 3), *further]


def _parse_rows(name: str, rows: list[str], declared: str | None) -> Columns:
    properties = _plain_properties(name, rows) if declared is None else _declared_properties(name, str(declared))
    try:
        dtype = np.dtype([(heading, _DTYPE_OF_KIND[kind], (components,)) for heading, kind, components in properties])
        table = np.loadtxt(rows, dtype, ndmin=1, comments=None, quotechar='"') if rows else np.empty(0, dtype)
    except ValueError as error:
        raise InputError(f"{name}: {first_line(error).partition('; use `usecols`')[0]}") from None
    if len(table) < len(rows):
        raise InputError(f"{name}: has blank lines among its particles")
    taken = {heading.lower() for heading, _, _ in properties}
    columns: dict[str, np.ndarray] = {}
    for heading, kind, components in properties:
        values = _convert_words(table[heading], kind)
        if heading == "pos":
            columns.update(zip("xyz", values.T, strict=False))
            continue
        if heading in _HEADINGS and _HEADINGS[heading] not in taken:
            heading = _HEADINGS[heading]
        columns[heading] = values[:, 0] if components == 1 else values
    return columns


def _convert_words(values: np.ndarray, kind: str) -> np.ndarray:
    """Flags become 0 and 1. Words become numbers if all of them are, as the types that LAMMPS writes as species."""
    if kind in "RI":
        return values
    words = values.astype(str)
    if kind == "L":
        return np.isin(words, ["T", "True", "true", "TRUE"]).astype(np.int64)
    if all(re.fullmatch(r"[0-9]{1,18}", word) for word in np.unique(words)):
        return words.astype(np.int64)
    return words
