"""One moment of a solver's output, whatever file it came from."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from gns_kan.runtime.errors import InputError

_SPELLINGS = {
    "id": r"(particle|atom|point|original|global)?_?ids?|idp",
    "type": r"(particle|atom)?_?types?",
    "mass": r"mass(es)?",
    "time": r"t|time",
    "step": r"frame|step|time_?step",
} | {axis: rf"((coord|pos|position)_?)?{axis}|(points|positions?)[:_]{k}" for k, axis in enumerate("xyz")}


@dataclass(frozen=True, kw_only=True)
class Frame:
    name: str
    columns: dict[str, np.ndarray]
    """Each [particles]: x, y, and where the file has them z, id, type, mass and the material fields."""
    unused: tuple[str, ...] = ()
    """The names of the file's other columns."""
    number: float | None = None
    """The step, or the number in the file's name."""
    time: float | None = None
    box: tuple[tuple[float, float, str], ...] | None = None
    """For x, y and z: the lower and upper bound, and "wall", "periodic" or "open"."""


def pick_columns(file: str, headings: Iterable[str], material: Collection[str]) -> dict[str, str]:
    """The heading of each column that is used. Letter case, spaces and a unit in brackets do not matter."""
    picked: dict[str, str] = {}
    headings = list(headings)
    for heading in headings:
        plain = _plain(heading)
        roles = [role for role, pattern in _SPELLINGS.items() if re.fullmatch(pattern, plain)]
        for role in roles + [f"material {field}" for field in material if _plain(field) == plain]:
            if role in picked:
                raise InputError(f"{file}: the columns {picked[role]} and {heading} could each be {role}; rename one")
            picked[role] = heading
    for role in ("x", "y", *(f"material {field}" for field in material)):
        if role not in picked:
            raise InputError(f"{file}: has no column {role.removeprefix('material ')}, only {headings[:30]}")
    return picked


def _plain(heading: str) -> str:
    return "_".join(re.sub(r"[(\[][^\d].*[)\]]\s*$", "", heading).strip("#\"' ").lower().split())
