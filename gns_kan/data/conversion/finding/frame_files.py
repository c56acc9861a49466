"""The frames in one file, each parsed only when it is asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.readers import Read
from gns_kan.data.conversion.tables.columns import ColumnPicker
from gns_kan.data.conversion.tables.frame import Frame
from gns_kan.data.conversion.tables.names import CLOCKS
from gns_kan.data.conversion.tables.table import CutShort, Table
from gns_kan.runtime.errors import InputError, first_line


class Unparsed(NamedTuple):
    step: float | None
    parse: Callable[[], Frame]
    """To be called before the next frame is asked for."""
    is_mesh: bool = False


def frames_in(path: Path, read: Read, picker: ColumnPicker) -> Iterator[Unparsed]:
    if not path.is_file():
        raise CutShort(f"{path}: is missing")
    count = 0
    tables = None
    while True:
        with _naming(path, is_first=not count):
            tables = tables or iter(read(path))
            table = next(tables, None)
        if table is None:
            break
        name = f"{path}, step {table.step:.15g}" if table.step is not None else f"{path}, frame {count}"
        parse = partial(_parse, path, name if count or table.step is not None else str(path), table, picker)
        if picker.clocks(table):
            yield from (Unparsed(frame.number, partial(replace, frame)) for frame in _by_clock(parse(), picker))
        else:
            yield Unparsed(table.step, parse, table.is_mesh)
        count += 1
    if not count:
        raise CutShort(f"{path}: holds no frames")


def _parse(path: Path, name: str, table: Table, picker: ColumnPicker) -> Frame:
    with _naming(path, is_first=False):
        return picker.frame(name, table)


@contextmanager
def _naming(path: Path, is_first: bool) -> Iterator[None]:
    """Turn a library's error into ours. A file that does not even open may be one that was not written to its end."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as that") from None
    except (ValueError, KeyError, IndexError, OSError, EOFError) as error:
        kind = CutShort if is_first or isinstance(error, EOFError) else InputError
        raise kind(f"{path}: cannot be read: {first_line(error)}") from None


def _by_clock(whole: Frame, picker: ColumnPicker) -> Iterator[Frame]:
    """Several frames, if a column of steps or times tells them apart. One that differs within a frame is no clock."""
    parts = [np.arange(whole.count)]
    for role in filter(whole.columns.__contains__, CLOCKS):
        groups = _groups(whole.columns[role], whole.columns.get("id"))
        if role in picker.request.named or _are_frames(groups, whole, role):
            parts = groups
            break
    for index, part in enumerate(parts):
        columns = {role: values[part] for role, values in whole.columns.items()}
        clocks = {role: columns.pop(role) for role in CLOCKS if role in columns}
        found = {role: float(values[0]) for role, values in clocks.items() if len(values) and not np.ptp(values)}
        number = found.get("step", index if len(parts) > 1 else whole.number)
        no_clocks = set(clocks) - set(found)
        yield replace(
            whole,
            name=whole.name if len(parts) == 1 else f"{whole.name}, frame {number:.15g}",
            columns=columns,
            unused=(*whole.unused, *(whole.headings[role] for role in no_clocks)),
            units={role: unit for role, unit in whole.units.items() if role not in no_clocks},
            number=number,
            time=found.get("time", whole.time),
        )


def _groups(clock: np.ndarray, ids: np.ndarray | None) -> list[np.ndarray]:
    """The rows that have each value. Where a step was written again, as after a restart, an id's last row counts."""
    order = np.argsort(clock, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(clock[order])) + 1)
    if ids is None or len(groups) == 1:
        return groups
    for index, rows in enumerate(groups):
        counts = np.unique(ids[rows], return_counts=True)[1]
        if counts.min() > 1 and counts.min() == counts.max():
            groups[index] = rows[len(rows) - 1 - np.unique(ids[rows][::-1], return_index=True)[1]]
    return groups


def _are_frames(groups: list[np.ndarray], whole: Frame, role: str) -> bool:
    """T is as often a temperature, and a time may be that at which each particle came."""
    ids = whole.columns.get("id")
    if len(groups) == 1:
        return False
    if ids is not None and len(np.unique(ids)) < len(ids):
        return True
    if whole.headings[role].strip()[0] == "T" and not whole.headings[role].strip()[1:2].isalpha():
        return False
    return ids is None or (len(groups) > 2 and len({len(rows) for rows in groups}) == 1 and len(groups[0]) > 1)
