"""Which further columns of a run are read: those that may be ids, those from which masses follow, and outputs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.conversion.frame import Frame, role_label
from gns_kan.data.conversion.masses import GRAIN_COLUMNS
from gns_kan.data.conversion.series import Series
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.headings import field_headings, plain_name
from gns_kan.runtime.errors import InputError

_LIKE_AN_ID = r".*ids?|idp"


class Run(NamedTuple):
    """A series, and the columns to read from it."""

    series: Series
    material: list[str]
    further: dict[str, str]
    """The heading for each further role: "radius", "diameter", "density", "id" with or without a name after it, and
    those of `outputs`."""
    skipped: list[str]
    """Roles that are left out."""
    outputs: dict[str, list[str]]
    """For each output field, the roles of its columns."""

    def frames(self) -> Iterator[Frame]:
        keys = {role: f"material {heading}" for role, heading in self.further.items()}
        keys |= {f"material {name}": f"material {name}" for name in self.material}

        def by_role(entries: Mapping[str, Any]) -> dict[str, Any]:
            usual = {role: value for role, value in entries.items() if not role.startswith("material ")}
            found = usual | {role: entries[key] for role, key in keys.items() if key in entries}
            return {role: value for role, value in found.items() if role not in self.skipped}

        for frame in self.series.frames(list(dict.fromkeys([*self.material, *self.further.values()]))):
            yield replace(
                frame,
                columns=by_role(frame.columns),
                units=by_role(frame.units),
                time=None if "time" in self.skipped else frame.time,
            )


def plan_run(series: Series, settings: Conversion) -> tuple[Run, Frame]:
    """Also returns the first frame, without its particles."""
    material = settings.material_fields or []
    skip = {plain_name(name) for name in settings.skip or []}
    run = Run(series, material, {}, [role for role in ("mass", "time") if role in skip], {})
    first = next(run.frames())
    further = {}
    for heading in [*first.unused, *material]:
        role = _further_role(heading, first, settings)
        if role and role not in further and not {role, plain_name(heading)} & skip and _has_numbers(series, heading):
            further[role] = heading
    if "mass" in first.columns or "mass" in skip or not {"radius", "diameter"} & set(further):
        further = {role: heading for role, heading in further.items() if role not in GRAIN_COLUMNS}
    if settings.id_column:
        further["id"] = settings.id_column
    outputs = {}
    headings = list(dict.fromkeys([*first.headings.values(), *first.unused]))
    for name, own in field_headings(first.name, settings.field_requests, headings).items():
        outputs[name] = [f"output {name}"] if len(own) == 1 else [f"output {name}:{k}" for k in range(len(own))]
        further.update(zip(outputs[name], own, strict=True))
    if further:
        run = run._replace(further=further, outputs=outputs)
        first = next(run.frames())
    for role, values in first.columns.items():
        if values.ndim > 1 and not role.startswith("output "):
            raise InputError(f"{first.name}: {role_label(role)} has several values for each particle, expected one")
    return run, replace(first, columns=dict.fromkeys(first.columns, np.empty(0)))


def _further_role(heading: str, first: Frame, settings: Conversion) -> str | None:
    plain = plain_name(heading)
    if re.fullmatch(_LIKE_AN_ID, plain) and heading in first.unused and not settings.id_column:
        return f"id {heading}"
    return next((role for role, pattern in GRAIN_COLUMNS.items() if re.fullmatch(pattern, plain)), None)


def _has_numbers(series: Series, heading: str) -> bool:
    """Whether the column has one finite number for each particle, and not words or vectors."""
    try:
        values = next(series.frames([heading])).columns[f"material {heading}"]
    except InputError:
        return False
    return values.ndim == 1 and bool(np.isfinite(values).all())
