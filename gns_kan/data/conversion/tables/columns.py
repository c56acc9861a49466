"""Which of a file's columns has which role, by the flags, the known names and the values."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.tables.frame import Frame, is_id, role_label
from gns_kan.data.conversion.tables.names import CLOCKS, GRAIN_ROLES, ROLES, is_like_an_id, known_headings
from gns_kan.data.conversion.tables.table import Columns, NoPositions, Table
from gns_kan.data.conversion.tables.text_columns import TextColumns
from gns_kan.data.headings import FieldRequests, field_headings, plain_name, unit_of
from gns_kan.runtime.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ColumnRequest:
    """What the flags say of the columns."""

    named: Mapping[str, str] = field(default_factory=dict)
    """The column for a role."""
    material: Sequence[str] = ()
    outputs: FieldRequests = field(default_factory=dict)
    skip: Collection[str] = ()
    """Roles and headings."""


class _Choice(NamedTuple):
    roles: dict[str, str]
    """The heading for each role but the outputs."""
    outputs: dict[str, list[str]]
    """The headings for each "output NAME"."""
    headings: dict[str, str]
    units: dict[str, str]
    unused: tuple[str, ...]


class ColumnPicker:
    """Makes the frames of one run from its tables. It chooses once for each set of headings."""

    def __init__(self, request: ColumnRequest) -> None:
        self.request = request
        self._skip = {plain_name(name) for name in request.skip} - set(CLOCKS)
        self._choices: dict[tuple[str, ...], _Choice] = {}

    def frame(self, name: str, table: Table) -> Frame:
        columns = table.columns() if callable(table.columns) else table.columns
        choice = self._choices.get(tuple(columns))
        if choice is None:
            x = self.coordinates(name, columns)["x"]
            if not (columns.count if isinstance(columns, TextColumns) else len(columns[x])):
                empty = dict.fromkeys("xy", np.empty(0))
                return Frame(name=name, columns=empty, number=table.step, time=table.time, box=table.box)
            choice = self._choices[tuple(columns)] = self._choose(name, columns, table)
        values = _values(name, columns, choice)
        return Frame(
            name=name,
            columns=values,
            unused=choice.unused,
            headings=choice.headings,
            units={**table.units, **choice.units},
            number=table.step,
            time=table.time,
            box=table.box,
        )

    def coordinates(self, name: str, columns: Columns) -> dict[str, str]:
        """The headings of x and y."""
        found = {axis: self._heading(name, axis, columns) for axis in "xy"}
        if missing := [axis for axis, heading in found.items() if heading is None]:
            if isinstance(columns, TextColumns) and columns.has_no_headings:
                raise NoPositions(f"{name}: has no headings; name its columns by number, as in --columns x=1 y=2")
            advice = " ".join(f"{axis}=NAME" for axis in missing)
            raise NoPositions(f"{name}: has no column {missing[0]}, only {_listed(columns)}; pass --columns {advice}")
        return {axis: str(heading) for axis, heading in found.items()}

    def clocks(self, table: Table) -> list[str]:
        """The roles, of step and time, that a column may have. Unless they are named, only tables of text have any."""
        if isinstance(table.columns, TextColumns):
            return [role for role in CLOCKS if role in self.request.named or known_headings(role, list(table.columns))]
        return [role for role in CLOCKS if role in self.request.named]

    def _choose(self, name: str, columns: Columns, table: Table) -> _Choice:
        wanted = [role for role in ROLES if role not in CLOCKS] + self.clocks(table)
        roles = {role: heading for role in wanted if (heading := self._heading(name, role, columns))}
        if "mass" in roles or "mass" in self._skip or not {"radius", "diameter"} & set(roles):
            roles.pop("density", None)
        if "id" not in self.request.named and "id" not in self._skip:
            others = [heading for heading in self._free(columns) if heading not in roles.values()]
            roles |= {f"id {heading}": heading for heading in others if _may_be_an_id(heading, columns)}
        for feature in self.request.material:
            roles[f"material {feature}"] = _named(name, feature, columns, "--material_fields", roles.get(feature))
        fields = field_headings(name, self.request.outputs, list(columns))
        outputs = {f"output {field}": headings for field, headings in fields.items()}

        all_roles = {role: [heading] for role, heading in roles.items()} | outputs
        units = {role: unit for role, headings in all_roles.items() if (unit := unit_of(headings[0]))}
        for group in ([roles[axis] for axis in "xyz" if axis in roles], *outputs.values()):
            if len(set(filter(None, map(unit_of, group)))) > 1:
                raise InputError(f"{name}: the columns {', '.join(group)} differ in their unit; write them in one")
        used = {heading for headings in all_roles.values() for heading in headings}
        unused = tuple(heading for heading in columns if heading.strip() and heading not in used)
        return _Choice(roles, outputs, {role: ", ".join(own) for role, own in all_roles.items()}, units, unused)

    def _heading(self, name: str, role: str, columns: Columns) -> str | None:
        """Several columns with a name for the role must agree. Of several ids, the particles' motion decides later."""
        if role in self.request.named:
            return _named(name, self.request.named[role], columns, f"--columns {role}=")
        found = [] if role in self._skip else known_headings(role, self._free(columns))
        if role in GRAIN_ROLES:
            found = [heading for heading in found if _is_a_number_each(columns[heading])]
        for other in found[1:] if role != "id" else []:
            if not np.array_equal(columns[found[0]], columns[other]):
                advice = (
                    "rename one" if other.strip() == found[0] else f"pass --columns {shlex.quote(f'{role}={other}')}"
                )
                raise InputError(f"{name}: the columns {found[0]} and {other.strip()} could each be {role}; {advice}")
        return found[0] if found else None

    def _free(self, columns: Columns) -> list[str]:
        """The headings that no flag has named or left out."""
        taken = {heading for wanted in self.request.named.values() for heading in _spellings(wanted, columns)}
        return [heading for heading in columns if heading not in taken and plain_name(heading) not in self._skip]


def _spellings(wanted: str, columns: Columns) -> list[str]:
    """The heading itself, or else those that differ from it only in letter case, spaces or a unit."""
    return [wanted] if wanted in columns else [name for name in columns if plain_name(name) == plain_name(wanted)]


def _named(name: str, wanted: str, columns: Columns, flag: str, default: str | None = None) -> str:
    found = _spellings(wanted, columns) or ([default] if default else [])
    if not found:
        error = NoPositions if flag[-2:] in ("x=", "y=") else InputError
        raise error(f"{name}: has no column {wanted} for {flag.rstrip('=')}, only {_listed(columns)}")
    if len(found) > 1:
        raise InputError(f"{name}: {found[0]} and {found[1]} could each be {wanted}; name one as the file spells it")
    return found[0]


def _listed(columns: Columns) -> str:
    return ", ".join(heading[:40] for heading in list(columns)[:40])


def _is_a_number_each(values: np.ndarray) -> bool:
    return np.ndim(values) == 1 and np.asarray(values).dtype.kind in "fiub"


def _may_be_an_id(heading: str, columns: Columns) -> bool:
    if not is_like_an_id(heading):
        return False
    try:
        values = columns[heading]
    except InputError:
        return False
    return _is_a_number_each(values) and bool(np.isfinite(values).all()) and len(np.unique(values)) == len(values)


def _values(name: str, columns: Columns, choice: _Choice) -> dict[str, np.ndarray]:
    """By role. Only an id or a type may be words."""
    wanted = {*choice.roles.values(), *(heading for headings in choice.outputs.values() for heading in headings)}
    if isinstance(columns, TextColumns):
        arrays = columns.parse(wanted, [choice.roles[role] for role in ("id", "type") if role in choice.roles])
    else:
        arrays = {heading: np.asarray(columns[heading]) for heading in wanted}
    count = len(arrays[choice.roles["x"]])
    for heading, array in arrays.items():
        if array.shape[:1] != (count,):
            raise InputError(f"{name}: {heading} has shape {array.shape}, and there are {count} particles")
    values = {role: arrays[heading] for role, heading in choice.roles.items()}
    for role, array in values.items():
        if array.ndim > 1:
            raise InputError(f"{name}: {role_label(role)} has several values for each particle, expected one")
    for role, headings in choice.outputs.items():
        values[role] = np.column_stack([arrays[heading] for heading in headings])
    for role, array in values.items():
        if array.dtype.kind in "USO" and (is_id(role) or role == "type"):
            values[role] = array.astype(str)
        elif array.dtype.kind not in "fiub":
            raise InputError(f"{name}: {choice.headings[role]} holds words, expected numbers")
        elif not np.isfinite(array).all():
            where = np.argwhere(~np.isfinite(array))[0]
            place = columns.place(where[0]) if isinstance(columns, TextColumns) else f"row {where[0] + 1}"
            raise InputError(f"{name}, {place}: {choice.headings[role]} is {array[*where]}, expected a finite number")
    return values
