"""One moment of a solver's output, whatever file it came from."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.headings import plain_name, unit_of
from gns_kan.runtime.errors import InputError

_SPELLINGS = {
    "id": r"(particle|atom|point|original|global)?_?ids?|idp",
    "type": r"(particle|atom)?_?types?",
    "mass": r"mass(es)?",
    "time": r"t|time",
    "step": r"frame|step|time_?step",
} | {axis: rf"((coord|pos|position)_?)?{axis}|(points|positions?)[:_]{k}" for k, axis in enumerate("xyz")}


class NoPositions(InputError):
    """A table has no columns of coordinates."""


class BoxAxis(NamedTuple):
    """One axis of a solver's box. A side is None where it only follows the particles."""

    lower: float | None
    upper: float | None
    periodic: bool


@dataclass(frozen=True, kw_only=True)
class Frame:
    name: str
    columns: dict[str, np.ndarray]
    """By role: x, y, and where the file has them z, id, type, mass, material features and outputs.

    Each is [particles], but an output may be [particles, components].
    """
    unused: tuple[str, ...] = ()
    """The names of the file's other columns."""
    headings: dict[str, str] = field(default_factory=dict)
    """What the file calls each of the `columns`."""
    units: dict[str, str] = field(default_factory=dict)
    """Of those `columns` whose headings give one. The values are as the file has them."""
    number: float | None = None
    """The step, or the number in the file's name."""
    time: float | None = None
    box: tuple[BoxAxis, ...] | None = None
    """For x, y and z."""


def pick_columns(file: str, headings: Iterable[str], material: Collection[str], clock: bool = False) -> dict[str, str]:
    """The heading of each column that is used. Letter case, spaces and a unit in brackets do not matter.

    `clock` says whether the format takes its steps and times from columns. Of several ids, the first is picked.
    """
    picked: dict[str, str] = {}
    headings = list(headings)
    spellings = {role: pattern for role, pattern in _SPELLINGS.items() if clock or role not in ("time", "step")}
    for heading in headings:
        plain = plain_name(heading)
        roles = [role for role, pattern in spellings.items() if re.fullmatch(pattern, plain)]
        for role in roles + [f"material {name}" for name in material if plain_name(name) == plain]:
            if role in picked and role != "id":
                raise InputError(f"{file}: the columns {picked[role]} and {heading} could each be {role}; rename one")
            picked.setdefault(role, heading)
    for role in ("x", "y", *(f"material {name}" for name in material)):
        if role not in picked:
            error = NoPositions if role in ("x", "y") else InputError
            raise error(f"{file}: has no column {role.removeprefix('material ')}, only {headings[:30]}")
    return picked


def table_frame(name: str, headings: Sequence[str], picked: Mapping[str, str], values: Mapping[str, Any]) -> Frame:
    """From all of a file's headings, those that are `picked` for each role, and the `values` under each of those."""
    units = {role: unit for role, heading in picked.items() if (unit := unit_of(heading))}
    if len({units[axis] for axis in "xyz" if axis in units}) > 1:
        named = ", ".join(picked[axis].strip() for axis in "xyz" if axis in units)
        raise InputError(f"{name}: the columns {named} differ in their unit; write all coordinates in one")
    return Frame(
        name=name,
        columns={role: values[heading] for role, heading in picked.items()},
        unused=tuple(heading for heading in headings if heading and heading not in picked.values()),
        units=units,
        headings=dict(picked),
    )


def role_label(role: str) -> str:
    """What messages call a column's role."""
    return role.removeprefix("material ").removeprefix("output ")
