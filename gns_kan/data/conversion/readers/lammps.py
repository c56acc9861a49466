"""The text dumps of LAMMPS and LIGGGHTS, in the `atom` and `custom` styles."""

import gzip
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from gns_kan.data.conversion.tables.table import BoxAxis, CutShort, Table
from gns_kan.data.conversion.tables.text_columns import TextColumns
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

BLOCK = 2**16
"""Characters read at a time."""
MOST_ATOMS = 50_000_000
MOST_CHARACTERS = 2**32
"""In one frame."""
SPARE_CHARACTERS = 10**6
ROW_CHARACTERS = 4096
"""A section may have so many for each atom, beside the spare ones. Packed, more cost a file next to nothing."""


def is_dump(path: Path) -> bool:
    """By its first words, as a dump may have any name."""
    try:
        with _open(path) as file:
            return file.read(256).lstrip().startswith("ITEM: ")
    except (OSError, UnicodeError, EOFError):
        return False


def read_dump(path: Path) -> Iterator[Table]:
    """A frame that is cut short is passed over if the dump goes on, as when a run was restarted after a crash."""
    items: dict[str, list[str]] = {}
    cut = None

    def atoms() -> int:
        count = int(items["NUMBER OF ATOMS"][1]) if len(items.get("NUMBER OF ATOMS", [])) > 1 else 0
        if not 0 <= count <= MOST_ATOMS:
            raise InputError(f"{path}: {count:,} atoms are past the limit of {MOST_ATOMS:,}")
        return count

    for title, rest, body in _sections(path, atoms):
        if cut:
            log.info("%s; the dump goes on without that frame", cut)
            cut = None
        if title != "ATOMS":
            items[title] = [rest, *filter(str.strip, body.split("\n"))]
            continue
        if missing := {"TIMESTEP", "NUMBER OF ATOMS", "BOX BOUNDS"} - set(items):
            raise InputError(f"{path}: ITEM: {min(missing)} is missing")
        step = int(items["TIMESTEP"][1])
        count = atoms()
        name = f"{path}, step {step}"
        if (whole := _whole_rows(body, len(rest.split()))) < count:
            cut = CutShort(f"{name}: is cut short, after {whole} of {count} atoms")
        else:
            sides, box = _box(name, items["BOX BOUNDS"])
            yield Table(
                columns=partial(_columns, name, rest.split(), body, count, sides),
                step=step,
                time=float(items["TIME"][1]) if "TIME" in items else None,
                box=box,
                units={"LAMMPS units": items["UNITS"][1].strip()} if "UNITS" in items else {},
            )
        items = {}
    if cut or items:
        raise cut or CutShort(f"{path}: is cut short, before ITEM: ATOMS")


def _open(path: Path) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


def _sections(path: Path, atoms: Callable[[], int]) -> Iterator[tuple[str, str, str]]:
    """For each ITEM: its title, the rest of its line, and the text up to the next. `atoms` gives the frame's count."""
    texts = _texts_between_items(path, atoms)
    if before := next(texts).strip():
        raise InputError(f"{path}: expected a line that starts with ITEM:, found {before.splitlines()[0][:40]!r}")
    for text in texts:
        line, _, body = text.partition("\n")
        item = re.match(r"\s*(ATOMS|BOX BOUNDS|[A-Z ]*[A-Z]|)(.*)", line)
        assert item
        yield item[1], item[2], body


def _texts_between_items(path: Path, atoms: Callable[[], int]) -> Iterator[str]:
    parts: list[str] = []
    with _open(path) as file:
        while block := file.read(BLOCK) + file.readline(BLOCK):
            start = 0
            while (end := _next_item(block, start)) >= 0:
                yield "".join([*parts, block[start:end]])
                parts = []
                start = end + len("ITEM:")
            parts.append(block[start:])
            limit = min(SPARE_CHARACTERS + ROW_CHARACTERS * atoms(), MOST_CHARACTERS)
            if (len(parts) - 1) * BLOCK > limit:
                raise InputError(
                    f"{path}: has over {limit:,} characters without a line that starts with ITEM:, which is past the "
                    f"limit for {atoms():,} atoms; remove any blank lines, or leave it out with --skip"
                )
    last = "".join(parts)
    yield last.rstrip("ITEM") if last[-1:] in "ITEM" else last  # the file may end within that word


def _next_item(text: str, start: int) -> int:
    """Rows seldom have an I, and the search for one letter is many times faster than that for a word."""
    letter = text.find("I", start)
    return letter if letter < 0 else text.find("ITEM:", letter)


def _whole_rows(body: str, width: int) -> int:
    """At most so many. A last line without its line break counts if it has all of its cells."""
    return body.count("\n") + (len(body[body.rfind("\n") + 1 :].split()) >= width)


def _box(name: str, lines: list[str]) -> tuple[list[tuple[float, float]], tuple[BoxAxis, ...]]:
    """The limits of each axis, and which of them are walls."""
    styles, *limits = (line.split() for line in lines)
    if "abc" in styles or any(len(limit) > 2 and float(limit[2]) for limit in limits):
        raise InputError(f"{name}: the box is triclinic, and only rectangular ones are modelled")
    styles = styles[-3:] or ["ff"] * 3
    sides = [(float(limit[0]), float(limit[1])) for limit in limits]
    box = tuple(  # a side is periodic (p), fixed (f), or shrink-wrapped (s, m)
        BoxAxis(lower if style[0] in "pf" else None, upper if style[-1] in "pf" else None, style == "pp")
        for (lower, upper), style in zip(sides, styles, strict=True)
    )
    return sides, box


def _columns(name: str, headings: list[str], body: str, count: int, sides: list[tuple[float, float]]) -> TextColumns:
    scales = {}
    for axis, (lower, upper) in zip("xyz", sides, strict=True):
        if not {axis, f"{axis}u"} & set(headings):
            for scaled in sorted({f"{axis}s", f"{axis}su"} & set(headings))[:1]:
                headings = [axis if heading == scaled else heading for heading in headings]
                scales[axis] = lower, upper - lower
    return TextColumns(name, headings, body, count, None, lambda index: f"row {index + 1}", body.endswith("\n"), scales)
