"""The units in column headings. Runs that agree in a unit keep it, and runs that differ are scaled to SI."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gns_kan.data.conversion.tables.frame import Frame, role_label
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

_IN_SI: dict[str, dict[str, float]] = {
    "m": {"km": 1e3, "dm": 0.1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "µm": 1e-6, "nm": 1e-9, "in": 0.0254, "ft": 0.3048},
    "s": {"h": 3600, "min": 60, "sec": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9},
    "kg": {"t": 1e3, "g": 1e-3, "mg": 1e-6},
    "Pa": {"kPa": 1e3, "MPa": 1e6, "GPa": 1e9, "bar": 1e5},
    "kg/m3": {"kg/m^3": 1, "kg/m³": 1, "g/cm3": 1e3, "g/cm^3": 1e3, "g/cm³": 1e3},
    "rad": {"deg": math.pi / 180, "°": math.pi / 180},
}


def is_unit(text: str) -> bool:
    """Whether a cell under a heading looks like its unit."""
    words = {word for base, others in _IN_SI.items() for word in (base, *others)} | {"-", "%", "K", "C", "°C", "N", "J"}
    parts = re.split(r"[/*·]", re.sub(r"\^?-?\d|[²³]", "", text))
    return bool(re.fullmatch(r"[\[(].*[\])]", text)) or (any(parts) and set(parts) <= words | {""})


def stated_units(frame: Frame) -> dict[str, str]:
    """By the column's role, with "length" for the coordinates."""
    return {"length" if role in ("x", "y", "z") else role: unit for role, unit in frame.units.items()}


def unit_factors(firsts: Sequence[Frame]) -> list[dict[str, float]]:
    """From the first frame of each run: by what to multiply each of its quantities that is not in the common unit."""
    factors: list[dict[str, float]] = [{} for _ in firsts]
    units = [stated_units(frame) for frame in firsts]
    common = {}
    for quantity in dict.fromkeys(quantity for stated in units for quantity in stated):
        label = role_label(quantity)
        origins = {
            stated[quantity]: frame.name for frame, stated in zip(firsts, units, strict=True) if quantity in stated
        }
        common[label] = _common_unit(label, origins)
        for frame, stated, run_factors in zip(firsts, units, factors, strict=True):
            if quantity in stated and stated[quantity] != common[label]:
                run_factors[quantity] = _IN_SI[common[label]][stated[quantity]]
            elif quantity not in stated and (quantity == "length" or quantity in frame.columns):
                _refuse_unstated(label, origins, frame.name)
    if common:
        told = ", ".join(f"{label} in {unit}" for label, unit in common.items())
        log.info("Units of the dataset and of the flags: %s", told)
    return factors


def scaled(frame: Frame, factors: Mapping[str, float]) -> Frame:
    if not factors:
        return frame
    by_role = dict(factors) | dict.fromkeys("xyz", factors.get("length", 1))
    columns = {role: values * by_role[role] if role in by_role else values for role, values in frame.columns.items()}
    return replace(frame, columns=columns, time=frame.time and frame.time * factors.get("time", 1))


def _common_unit(label: str, origins: Mapping[str, str]) -> str:
    """`origins` has a file for each unit in which the quantity comes."""
    if len(origins) == 1:
        return next(iter(origins))
    for base, others in _IN_SI.items():
        if set(origins) <= {base, *others}:
            log.info("The runs give %s in %s, so all are scaled to %s", label, " and ".join(origins), base)
            return base
    found = " and ".join(f"in {unit} in {name}" for unit, name in origins.items())
    raise InputError(f"{label} is {found}, which convert cannot scale; write all runs in one unit")


def _refuse_unstated(label: str, origins: Mapping[str, str], name: str) -> None:
    """A column without a unit goes with others in SI, but with none in another unit."""
    for unit, origin in origins.items():
        if unit not in _IN_SI and any(unit in others for others in _IN_SI.values()):
            raise InputError(
                f"{label} is in {unit} in {origin} and has no unit in {name}; add that to its headings, as in [{unit}]"
            )
