"""The tables of --parameters: a row for each run, with its folder or file in the first column."""

import logging
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gns_kan.data.conversion.readers.text import read_text_table
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.splits import SPLIT_NAMES
from gns_kan.data.conversion.tables.text_columns import is_number
from gns_kan.data.headings import plain_name, unit_of, without_unit
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

MOST_BYTES = 10**8
RUN_HEADINGS = "run", "folder", "file"
"""A column with one of these names the runs. Otherwise the first does."""


class Row(NamedTuple):
    run: str = ""
    """As it is typed."""
    place: str = ""
    """The file and the line."""
    folder: Path = Path()
    """Of the file."""
    values: Mapping[str, float | str] = {}
    split: str | None = None


class ParameterTable:
    """All the tables together, which must have the same columns. It is empty if there are none."""

    def __init__(self, settings: Conversion) -> None:
        self.files = [file for name in settings.parameters or [] for file in _find(name, settings.sources)]
        self.names: list[str] = []
        """Of the columns of numbers, which become features."""
        self._rows: list[Row] = []
        expected = None
        for file in dict.fromkeys(self.files):
            rows, units = _read(file, {plain_name(name) for name in settings.skip or []})
            expected = expected or (file, units)
            if units != expected[1]:
                raise InputError(
                    f"{expected[0]} has the numbers {_described(expected[1])}, and {file} has {_described(units)}; "
                    "give them the same headings, or leave a column out with --skip"
                )
            self.names = list(expected[1])
            self._rows += rows
        if words := sorted({name for row in self._rows for name in row.values} - set(self.names)):
            log.info(
                "Parameters that are words, which are kept with the runs but are no features: %s", ", ".join(words)
            )

    def rows_of(self, runs: Sequence[Path]) -> list[Row]:
        """The row of each run. Rows that name no run are logged."""
        if not self.files:
            return [Row() for _ in runs]
        by_key: dict[tuple[str, ...], list[Row]] = {}
        for row in self._rows:
            for key in {_key(Path(os.path.abspath(row.folder / _path(row.run)))), _key(_path(row.run))}:  # noqa: PTH100
                by_key.setdefault(key, []).append(row)
        rows = [self._row_of(run, by_key) for run in runs]
        used = {row.run for row in rows}
        if unused := [row.run for row in self._rows if row.run not in used]:
            more = f" and {len(unused) - 10} more" if len(unused) > 10 else ""
            log.info("Rows of --parameters that name no run: %s%s", ", ".join(unused[:10]), more)
        return rows

    def _row_of(self, run: Path, by_key: Mapping[tuple[str, ...], list[Row]]) -> Row:
        """A row may name the run or a folder that it lies in: by its path from the table, or by the end of its path."""
        path = Path(os.path.abspath(run))  # noqa: PTH100 (which resolves no links)
        stems = [path.with_name(path.name.rsplit(".", count)[0] or path.name) for count in (1, 2) if path.name]
        keys = [_key(place) for place in (path, *stems, *path.parents)]
        endings = [whole[start:] for whole in keys for start in range(1, len(whole))]
        for key in keys + endings:
            if rows := by_key.get(key):
                for row in rows[1:]:
                    if (row.values, row.split) != (rows[0].values, rows[0].split):
                        raise InputError(
                            f"{rows[0].place} and {row.place} both name {run}, with other values; keep one"
                        )
                return rows[0]
        raise InputError(
            f"{', '.join(map(str, self.files[:3]))}: no row names {run}, only "
            f"{', '.join(row.run for row in self._rows[:3])} and so on; add one, or pass --skip {shlex.quote(str(run))}"
        )


def _find(name: str, sources: Sequence[str]) -> list[Path]:
    """A name that is no file is looked for in the sources, at any depth."""
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    folders = [Path(source).expanduser() for source in sources] if path.name == name else []
    if found := sorted(file for folder in folders for file in folder.rglob(name) if file.is_file()):
        return found
    raise InputError(f"--parameters {name}: no such file, here or in the sources")


def _read(file: Path, skip: set[str]) -> tuple[list[Row], dict[str, str | None]]:
    """Its rows, and the unit of each column of numbers. That is one in which any cell is a number."""
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file}: is past the limit of {MOST_BYTES:,} bytes for a table of runs")
    table, _ = read_text_table(file)
    if table.has_no_headings or not table.count:
        raise InputError(f"{file}: expected a line of headings such as run,friction, and then a row for each run")
    texts = dict(zip(table.headings, zip(*table.cells(), strict=True), strict=True))
    headings = [heading for heading in table.headings if heading.strip()]
    of_runs = next((heading for heading in headings if plain_name(heading) in RUN_HEADINGS), headings[0])
    runs = texts[of_runs]
    headings = [heading for heading in headings if heading != of_runs and plain_name(heading) not in skip]
    splits = next((texts[heading] for heading in headings if plain_name(heading) == "split"), [""] * len(runs))
    names = {heading: "_".join(without_unit(heading).split()) for heading in headings if plain_name(heading) != "split"}
    if len(set(names.values())) < len(names):
        raise InputError(f"{file}: two of the columns {', '.join(names.values())} have the same name; rename one")
    numbers = table.parse([heading for heading in names if any(map(is_number, texts[heading]))])
    rows = []
    for index, run in enumerate(runs):
        place = f"{file}, {table.place(index)}"
        values: dict[str, float | str] = {}
        for heading, name in names.items():
            values[name] = float(numbers[heading][index]) if heading in numbers else texts[heading][index]
            if heading in numbers and not abs(numbers[heading][index]) < 3e38:
                raise InputError(f"{place}: {heading} is {texts[heading][index]}, expected a finite number")
        if splits[index] and splits[index].lower() not in SPLIT_NAMES:
            raise InputError(f"{place}: split is {splits[index]!r}, expected train, valid or test")
        rows.append(Row(run, place, file.parent, values, SPLIT_NAMES.get(splits[index].lower())))
    return [row for row in rows if row.run], {names[name]: unit_of(name) for name in names if name in numbers}


def _path(run: str) -> Path:
    return Path(run.replace("\\", "/"))


def _key(path: Path) -> tuple[str, ...]:
    """Letter case does not matter, nor do the zeros that a spreadsheet drops from a name such as 007 or 0.50."""
    return tuple(
        f"{float(part):.15g}" if re.fullmatch(r"\d+(\.\d*)?", part) else part.casefold() for part in path.parts
    )


def _described(units: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} [{unit}]" if unit else name for name, unit in units.items()) or "none"
