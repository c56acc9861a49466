"""CSV and other tables of text: which line has the headings, and which lines are rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gns_kan.data.conversion.tables.table import CutShort, Table
from gns_kan.data.conversion.tables.text_columns import TextColumns, cells_of, is_number, to_number, without_last_empty
from gns_kan.data.conversion.tables.units import is_unit
from gns_kan.data.headings import plain_name, unit_of
from gns_kan.runtime.errors import InputError

HEAD = 60
"""The lines that show a table's layout."""
_COMMENT = re.compile(r"#(?!#*[A-Z/0]*[!?]?[,;\t|])")
"""A cell such as #DIV/0! is none."""


class _Line(NamedTuple):
    number: int
    """From 1, as an editor counts."""
    cells: list[str]

    @property
    def is_text(self) -> bool:
        return not any(map(is_number, self.cells))


def read_text(path: Path) -> Iterator[Table]:
    """Lines above the headings may give the time, as those of DualSPHysics do."""
    columns, above = read_text_table(path)
    for names, values in pairwise(above):
        for name, value in zip(names, values, strict=False):
            is_time = plain_name(name) == "time" or (plain_name(name) == "timestep" and unit_of(name) == "s")
            if is_time and is_number(value):
                time = to_number(value, "," if "," in value else ".")
                unit = unit_of(name)
                yield Table(columns=columns, time=time, units={"time": unit} if unit else {})
                return
    yield Table(columns=columns)


def read_text_table(path: Path) -> tuple[TextColumns, list[list[str]]]:
    """The table, and the cells of the lines above it. Without a line of headings, they are "1", "2" and so on."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as that") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    lines = _with_quotes_closed(text.split("\n")) if '"' in text else text.split("\n")
    stated = re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0].strip(" "))
    numbers = [number for number, line in enumerate(lines, start=1) if line.strip(' \t,;|"\x1a')][bool(stated) :]
    if not numbers:
        raise CutShort(f"{path}: is empty")
    delimiter = stated[1] if stated else _delimiter([lines[number - 1] for number in numbers[:HEAD]])
    head = [_Line(number, _cells(lines[number - 1], delimiter)) for number in numbers[:HEAD]]
    width = _usual_width(head)
    place = _header(head, width, delimiter)
    if place is None:
        headings = [str(column + 1) for column in range(width)]
        start = place = next((index for index, line in enumerate(head) if not line.is_text), 0)
        again = None
    else:
        headings = head[place].cells
        again = lines[numbers[place] - 1]
        start = place + 1
        if start < len(head) and _is_row_of_units(head[start]):
            headings = _with_units(headings, head[start].cells)
            start += 1
    numbers = [
        number for number in numbers[start:] if lines[number - 1] != again and not _COMMENT.match(lines[number - 1])
    ]
    while numbers and len(headings) > 1 and _is_note(lines[numbers[-1] - 1], delimiter):
        numbers.pop()
    columns = TextColumns(
        name=str(path),
        headings=_distinct(headings),
        text="\n".join(lines[number - 1] for number in numbers),
        count=len(numbers),
        delimiter=delimiter,
        place=lambda index: f"line {numbers[index]}",
        is_complete=not numbers or numbers[-1] < len(lines),
    )
    return columns, [line.cells for line in head[:place]]


def _with_quotes_closed(lines: list[str]) -> list[str]:
    """A quoted cell may have line breaks. Its lines are joined, and blank ones keep the numbers of the rest."""
    opened = None
    for index, line in enumerate(lines):
        if line.count('"') % 2 == 0:
            continue
        if opened is not None:
            lines[opened : index + 1] = [" ".join(lines[opened : index + 1]), *[""] * (index - opened)]
            opened = None
        elif re.search(r'(^|[,;\t|])"[^"]*(""[^"]*)*$', line):
            opened = index
    return lines


def _delimiter(lines: Sequence[str]) -> str | None:
    """The first that most lines have. A comma between digits may be a decimal mark, so it comes last."""
    rows = [line for line in lines if not _COMMENT.match(line)] or lines
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in rows[len(rows) // 2 :]]
    return next((mark for mark in ";\t|," if 2 * sum(mark in line for line in unquoted) > len(unquoted)), None)


def _cells(line: str, delimiter: str | None) -> list[str]:
    """A comment may hold the headings. Among spaces, a unit in brackets belongs to the word before it."""
    line = line.lstrip("#") if _COMMENT.match(line) else line
    if delimiter is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|[^\s\[(]+ [\[(][^\])]*[\])]|\S+', line)]
    return without_last_empty(cells_of(line, delimiter))


def _usual_width(head: Sequence[_Line]) -> int:
    widths = [len(line.cells) for line in head[len(head) // 2 :]]
    return max(widths, key=lambda width: (widths.count(width), width))


def _header(head: Sequence[_Line], width: int, delimiter: str | None) -> int | None:
    """The index of the line of headings: the first with text in about as many cells as the rows have.

    One after a blank line wins over that, if at most one row is between. So does the next among spaces, where a title
    may have as many words.
    """
    found = None
    rows = 0
    for index, line in enumerate(head):
        is_wide = sum(map(bool, line.cells)) >= width - (width > 2)  # a column of row numbers has no name
        if not is_wide or (found is not None and _is_row_of_units(line)):
            continue
        if not line.is_text:
            rows += 1
        elif found is None or delimiter is None or line.number > head[index - 1].number + 1:
            found = index
            rows = 0
        if rows > 1:
            break
    if found is None and head[0].is_text and len(head[0].cells) > 1 and delimiter:
        return 0  # the rows do not fit it, which their parsing will say
    return found


def _is_row_of_units(line: _Line) -> bool:
    cells = [cell for cell in line.cells if cell]
    return line.is_text and 2 * sum(map(is_unit, cells)) > len(cells)


def _with_units(headings: Sequence[str], units: Sequence[str]) -> list[str]:
    bare = [unit.strip("[]() ") for unit in units] + [""] * len(headings)
    return [f"{name} [{unit}]" if unit.strip("-") else name for name, unit in zip(headings, bare, strict=False)]


def _is_note(line: str, delimiter: str | None) -> bool:
    """A line under the rows, such as a source or a total."""
    first, *others = _cells(line, delimiter) or [""]
    if re.fullmatch(r"(grand )?totals?:?|sum|mean|average", first.lower()):
        return True
    return not others and not is_number(first) and (" " in first or first == line.strip())


def _distinct(headings: Sequence[str]) -> list[str]:
    """A heading that is there twice gets a space after it, so that both columns can be seen."""
    distinct: list[str] = []
    for heading in headings:
        while heading in distinct:
            heading += " "
        distinct.append(heading)
    return distinct
