"""Frames that are tables: CSV, the dumps of LAMMPS and LIGGGHTS, the HDF5 of CB-Geo MPM, and bare arrays."""

import csv
import gzip
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from gns_kan.data.conversion.frame import BoxAxis, Frame, pick_columns, table_frame
from gns_kan.data.formats.hdf5 import MOST_VALUES
from gns_kan.runtime.errors import InputError, first_line

MOST_BLANKS = 10**6
"""Characters by which a dump's blank lines may outweigh its text. Packed, they cost a file next to nothing."""


def _columns(name: str, headings: list[str], picked: dict[str, str], rows: list[str], **syntax: Any) -> Frame:
    # With a field for every column, a row of another length is an error and shifts nothing.
    fields = [(f"f{k}", "f8" if heading in picked.values() else "U1") for k, heading in enumerate(headings)]
    try:
        with warnings.catch_warnings(action="ignore"):  # that there are no rows
            table = np.loadtxt(rows, np.dtype(fields), ndmin=1, **syntax)
    except ValueError as error:
        raise InputError(f"{name}: {first_line(error).partition('; use `usecols`')[0]}") from None
    values = {heading: table[f"f{headings.index(heading)}"] for heading in picked.values()}
    return table_frame(name, headings, picked, values)


class TextTable(NamedTuple):
    name: str
    headings: list[str]
    """The cells of the first line."""
    lines: list[str]
    """Those after it."""
    delimiter: str | None

    def frame(self, material: Collection[str] = ()) -> Frame:
        has_decimal_commas = self.delimiter == ";"
        rows = [line.replace(",", ".") for line in self.lines] if has_decimal_commas else self.lines
        picked = pick_columns(self.name, self.headings, material, clock=True)
        return _columns(self.name, self.headings, picked, rows, delimiter=self.delimiter, quotechar='"', comments=None)


def read_text_table(path: Path) -> TextTable:
    lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip(' \t,;"')]
    if not lines:
        raise InputError(f"{path}: is empty")
    delimiter = next((mark for mark in ";\t," if mark in lines[0]), None)
    headings = next(csv.reader(lines[:1], delimiter=delimiter)) if delimiter else lines[0].lstrip("# ").split()
    return TextTable(str(path), headings, lines[1:], delimiter)


def read_csv(path: Path, material: Collection[str]) -> Iterator[Frame]:
    """One frame, or several if a column of steps or times has several values."""
    whole = read_text_table(path).frame(material)
    clock = whole.columns.get("step", whole.columns.get("time"))
    if clock is None or not len(clock):
        yield whole
        return
    order = np.argsort(clock, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(clock[order])) + 1)
    for index, part in enumerate(parts):
        columns = {role: values[part] for role, values in whole.columns.items()}
        step, time = (float(columns[role][0]) if role in columns else None for role in ("step", "time"))
        number = index if step is None and len(parts) > 1 else step
        name = str(path) if len(parts) == 1 else f"{path}, frame {number:.15g}"
        yield replace(whole, name=name, columns=columns, number=number, time=time)


def read_dump(path: Path, material: Collection[str]) -> Iterator[Frame]:
    """Every step in a text dump of the `atom` or `custom` style."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        lines = _text_lines(file, path)
        items: dict[str, list[str]] = {}
        for line in lines:
            if not (item := re.match(r"ITEM: (ATOMS|BOX BOUNDS|[A-Z ]*[A-Z])(.*)", line)):
                raise InputError(f"{path}: expected a line that starts with ITEM:, found {line.strip()[:40]!r}")
            if item[1] != "ATOMS":
                items[item[1]] = [item[2], *islice(lines, 3 if item[1] == "BOX BOUNDS" else 1)]
                continue
            if missing := {"TIMESTEP", "NUMBER OF ATOMS", "BOX BOUNDS"} - set(items):
                raise InputError(f"{path}: ITEM: {min(missing)} is missing")
            name = f"{path}, step {int(items['TIMESTEP'][1])}"
            count = int(items["NUMBER OF ATOMS"][1])
            if not 0 <= count <= MOST_VALUES // 3:
                raise InputError(f"{name}: {count:,} atoms are past the limit of {MOST_VALUES // 3:,}")
            rows = list(islice(lines, count))
            if len(rows) < count:
                raise InputError(f"{name}: is cut short, after {len(rows)} of {count} atoms")
            yield _dump_frame(name, items, item[2].split(), rows, material)
            items = {}
        if items:
            raise InputError(f"{path}: is cut short, before ITEM: ATOMS")


def _text_lines(file: IO[str], path: Path) -> Iterator[str]:
    """Those that are not blank."""
    blanks = text = 0
    while line := file.readline(2**16):
        if not line.isspace():
            text += len(line)
            yield line
        elif (blanks := blanks + len(line)) > MOST_BLANKS + text:
            raise InputError(
                f"{path}: has over {blanks - 1:,} characters of blank lines beside {text:,} of text, "
                "so it is no dump; remove them, or leave it out with --skip"
            )


def _dump_frame(
    name: str, items: dict[str, list[str]], headings: list[str], rows: list[str], material: Collection[str]
) -> Frame:
    styles, *limits = (line.split() for line in items["BOX BOUNDS"])
    if any(len(limit) > 2 and float(limit[2]) for limit in limits):
        raise InputError(f"{name}: the box is triclinic, and only rectangular ones are modelled")
    styles = styles[-3:] or ["ff"] * 3
    sides = [(float(limit[0]), float(limit[1])) for limit in limits]
    box = tuple(  # a side is periodic (p), fixed (f), or shrink-wrapped (s, m)
        BoxAxis(lower if style[0] in "pf" else None, upper if style[-1] in "pf" else None, style == "pp")
        for (lower, upper), style in zip(sides, styles, strict=True)
    )
    suffix = next((ending for ending in ("", "u", "s", "su") if f"x{ending}" in headings), "")  # unwrapped, scaled
    headings = [heading[0] if re.fullmatch(f"[xyz]{suffix}", heading) else heading for heading in headings]
    table = _columns(name, headings, pick_columns(name, headings, material), rows)
    for axis, (lower, upper) in zip("xyz", sides, strict=True):
        if "s" in suffix and axis in table.columns:
            table.columns[axis] = lower + table.columns[axis] * (upper - lower)
    time = float(items["TIME"][1]) if "TIME" in items else None
    units = {"LAMMPS units": items["UNITS"][1].strip()} if "UNITS" in items else {}
    return replace(table, number=int(items["TIMESTEP"][1]), time=time, box=box, units=units)


def read_cbgeo(path: Path, material: Collection[str]) -> Iterator[Frame]:
    with h5py.File(path, "r", locking=False) as file:
        table = file["table"]
        if not table.dtype.names or table.ndim != 1 or table.size > MOST_VALUES // 3:
            raise InputError(f"{path}: table is not a table of at most {MOST_VALUES // 3:,} particles")
        headings = {"type" if name == "material_id" else name: name for name in table.dtype.names}
        picked = pick_columns(str(path), headings, material)
        rows = table[()]
    yield table_frame(str(path), list(headings), picked, {name: rows[stored] for name, stored in headings.items()})


def read_array(path: Path, material: Collection[str]) -> Iterator[Frame]:
    """[frames, particles, dim], or one frame [particles, dim]."""
    array = np.lib.format.open_memmap(path, "r")
    if array.ndim not in (2, 3) or array.shape[-1] not in (2, 3) or array.dtype.kind not in "fiu":
        raise InputError(f"{path}: holds {array.dtype} of shape {array.shape}, expected (frames, particles, 2 or 3)")
    pick_columns(str(path), "xyz"[: array.shape[-1]], material)
    for number, points in enumerate(array) if array.ndim == 3 else [(None, array)]:
        name = str(path) if number is None else f"{path}, frame {number}"
        yield Frame(name=name, columns=dict(zip("xyz", np.asarray(points).T, strict=False)), number=number)
