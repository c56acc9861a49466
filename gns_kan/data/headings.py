"""The names of a source's columns or arrays: their units, and which of them make up an output field."""

import re
from collections.abc import Collection, Mapping, Sequence

from gns_kan.runtime.errors import InputError

FieldRequests = Mapping[str, Sequence[str]]
"""For each output field, the names that `--output_fields` gives for its columns or arrays in the source."""

_UNIT = r"[(\[]([^\d].*)[)\]]\s*$"
_COMPONENT = r"[_:.]?(?:(?P<axes>[xyz]{1,2})|\[?(?P<number>\d{1,9})\]?)"
_SYMMETRIC_ORDER = ("xx", "yy", "zz", "xy", "yz", "xz")  # as in VTK


def plain_name(heading: str) -> str:
    """In lower case, with underscores for spaces, and without its unit."""
    return "_".join(without_unit(heading).lower().split())


def without_unit(heading: str) -> str:
    return re.sub(_UNIT, "", heading).strip("#\"' ")


def unit_of(heading: str) -> str | None:
    """What stands in brackets at its end."""
    match = re.search(_UNIT, heading)
    return match[1].strip() if match else None


def field_headings(source: str, requests: FieldRequests, headings: Collection[str]) -> dict[str, list[str]]:
    """For each requested field, those of the `headings` that hold its components, in order."""
    return {
        field: [heading for name in names for heading in _headings_of(source, name, headings)]
        for field, names in requests.items()
    }


def _headings_of(source: str, name: str, headings: Collection[str]) -> list[str]:
    """The heading `name`, or else its components, such as stress_xx, fx, c_stress[1] and Velocity:0."""
    if name in headings:
        return [name]
    plain = plain_name(name)
    whole = [heading for heading in headings if plain_name(heading) == plain]
    if len(whole) > 1:
        raise InputError(f"{source}: {whole[0]} and {whole[1]} could each be {name}; name one as the file spells it")
    if whole:
        return whole
    matches = {heading: re.fullmatch(re.escape(plain) + _COMPONENT, plain_name(heading)) for heading in headings}
    components = {heading: match for heading, match in matches.items() if match}
    if not components:
        listed = ", ".join(heading.strip() for heading in list(headings)[:60]) or "nothing beside positions and types"
        raise InputError(f"{source}: has no {name} for --output_fields; it has {listed}")
    symmetric = all(match["axes"] in _SYMMETRIC_ORDER for match in components.values())

    def order(heading: str) -> tuple[int, str]:
        match = components[heading]
        if symmetric:
            return _SYMMETRIC_ORDER.index(match["axes"]), ""
        return int(match["number"] or 0), match["axes"] or ""

    return sorted(components, key=order)
