"""The columns of a table of text. Only those that are asked for are parsed."""

import csv
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np

from gns_kan.data.conversion.tables.table import CutShort
from gns_kan.runtime.errors import InputError

_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2013": "-", "\xa0": "", "\u202f": "", "\u2009": "", "D": "e", "d": "e"})
"""Minus signs and thin spaces, and Fortran's exponents."""


@dataclass(frozen=True, eq=False)
class TextColumns(Mapping[str, np.ndarray]):
    name: str
    headings: list[str]
    text: str
    """A line for each row."""
    count: int
    """Of the rows that there should be."""
    delimiter: str | None
    """None for any white space."""
    place: Callable[[int], str]
    """Words for where the row of that index is, such as "line 12"."""
    is_complete: bool = True
    """False if the text ends without a line break, so that its last row may be cut short."""
    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For columns that hold fractions: the value at 0, and what 1 adds to it."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.headings)

    def __len__(self) -> int:
        return len(self.headings)

    def __contains__(self, heading: object) -> bool:
        return heading in self.headings

    def __getitem__(self, heading: str) -> np.ndarray:
        if heading not in self.headings:
            raise KeyError(heading)
        return self.parse([heading], may_be_words=[heading])[heading]

    @cached_property
    def rows(self) -> list[str]:
        rows = list(filter(str.strip, self.text.split("\n")))
        if len(rows) != self.count:
            kind = CutShort if len(rows) < self.count else InputError
            raise kind(f"{self.name}: has {len(rows)} rows for {self.count} particles")
        return rows

    @property
    def has_no_headings(self) -> bool:
        """Its columns are then called by their numbers."""
        return self.headings[:1] == ["1"]

    def parse(self, wanted: Collection[str], may_be_words: Collection[str] = ()) -> dict[str, np.ndarray]:
        """The `wanted` columns as numbers. One of `may_be_words` is text if its first cell is no number."""
        columns = self._parse_plain(wanted)
        if columns is None:
            first = cells_of(self.rows[0], self.delimiter) if self.rows else []
            pairs = zip(self.headings, first, strict=False)
            words = {heading for heading, cell in pairs if heading in may_be_words and not is_number(cell)}
            try:
                columns = self._parse_at_once(wanted, words, len(first))
            except ValueError:
                columns = self._parse_cells(wanted, words)
        for heading in set(self.scales) & set(columns):
            origin, length = self.scales[heading]
            columns[heading] = origin + columns[heading] * length
        return columns

    def cells(self) -> list[list[str]]:
        """Each row's text under each heading."""
        width = len(self.headings)
        table = [cells_of(row, self.delimiter) for row in self.rows]
        for index, cells in enumerate(table):
            if len(cells) < width or any(cells[width:]):
                found = len(cells) if len(cells) < width else len(without_last_empty(cells))
                raise self._error(index, f"has {found} cells, and there are {width} columns")
        return [cells[:width] for cells in table]

    def _parse_plain(self, wanted: Collection[str]) -> dict[str, np.ndarray] | None:
        from gns_kan.data.conversion.tables.plain_numbers import parse_plain_numbers  # Numba takes a while to import

        is_wanted = [heading in wanted for heading in self.headings]
        values = parse_plain_numbers(self.text, self.count, is_wanted, self.delimiter)
        return None if values is None else dict(zip(compress(self.headings, is_wanted), values, strict=True))

    def _parse_at_once(self, wanted: Collection[str], words: Collection[str], width: int) -> dict[str, np.ndarray]:
        """For long numbers and words. With a field for every cell, a row of another length is an error."""
        kinds = ["O" if heading in words else "f8" if heading in wanted else "U1" for heading in self.headings]
        kinds += ["U1"] * (width - len(kinds))  # after a delimiter that ends each row
        dtype = np.dtype([(f"f{index}", kind) for index, kind in enumerate(kinds)])
        with warnings.catch_warnings(action="ignore"):  # that there are no rows
            table = np.loadtxt(self.rows, dtype, delimiter=self.delimiter, quotechar='"', comments=None, ndmin=1)
        if any(np.any(np.char.strip(table[f"f{index}"]) != "") for index in range(len(self.headings), width)):
            raise ValueError("a cell has no heading")
        columns = {heading: table[f"f{self.headings.index(heading)}"] for heading in wanted}
        return columns | {heading: np.char.strip(columns[heading].astype(str)) for heading in words}

    def _parse_cells(self, wanted: Collection[str], words: Collection[str]) -> dict[str, np.ndarray]:
        """For numbers as spreadsheets write them, and to name a cell that is none."""
        table = self.cells()
        texts = {heading: [cells[self.headings.index(heading)] for cells in table] for heading in wanted}
        numeric = {heading: cells for heading, cells in texts.items() if heading not in words}
        mark = self._decimal_mark(numeric)
        columns = {heading: np.array(texts[heading], dtype=str) for heading in words}
        for heading, cells in numeric.items():
            values = [to_number(cell, mark) for cell in cells]
            if None in values:
                index = values.index(None)
                found = repr(cells[index][:40]) if cells[index] else "empty"
                raise self._error(index, f"{heading} is {found}, expected a number")
            columns[heading] = np.array(values, dtype=np.float64)
        return columns

    def _decimal_mark(self, columns: Mapping[str, Sequence[str]]) -> str:
        """That with which more of the cells are numbers."""
        votes = 0
        ambiguous = None
        for heading, cells in columns.items():
            for index, cell in enumerate(cells[:10_000]):
                with_point = to_number(cell, ".")
                with_comma = to_number(cell, ",")
                votes += (with_point is not None) - (with_comma is not None)
                if "," in cell and None not in (with_point, with_comma):
                    ambiguous = ambiguous or (index, f"{heading} is {cell}, which may be {with_point} or {with_comma}")
        if votes or not ambiguous:
            return "." if votes >= 0 else ","
        if self.delimiter == ";":
            return ","
        raise InputError(f"{self.name}, {self.place(ambiguous[0])}: {ambiguous[1]}; write it without the comma")

    def _error(self, index: int, cause: str) -> InputError:
        is_cut = index == self.count - 1 and not self.is_complete
        return (CutShort if is_cut else InputError)(f"{self.name}, {self.place(index)}: {cause}")


def cells_of(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:  # a cell past the library's limit, which is then named as a row of the wrong length
        return [line]


def without_last_empty(cells: list[str]) -> list[str]:
    """Spreadsheets pad rows with empty cells."""
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def is_number(cell: str) -> bool:
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def to_number(cell: str, decimal_mark: str) -> float | None:
    """None unless the cell is a number with that decimal mark. The other mark, or a space, may group thousands."""
    text = cell.translate(_TYPOGRAPHY)
    other = "," if decimal_mark == "." else "."
    if other in text or " " in text:
        if not re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{other} ]\d{{3}})+([{decimal_mark}]\d*)?", text):
            return None
        text = text.replace(other, "").replace(" ", "")
    try:
        return None if "_" in text else float(text.replace(",", "."))
    except ValueError:
        return None
