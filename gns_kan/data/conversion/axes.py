"""Flags that have a value for each axis. They name the source's axes, of which one may have been dropped."""

from typing import Any

import numpy as np

from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.metadata import PERIODIC
from gns_kan.runtime.errors import InputError


def kept_axes(dim: int, dropped: str | None) -> str:
    """The source's names for the dataset's axes."""
    return "xyz".replace(dropped or "", "")[:dim]


def axis_flags(settings: Conversion, dim: int, dropped: str | None) -> dict[str, Any]:
    """The bounds, gravity and periodic axes of the flags, under their names in metadata.json; None if not given."""
    axes = kept_axes(dim, dropped)
    kept = ["xyz".index(axis) for axis in axes]
    has = f"the data has the axes {', '.join(axes)}"
    fields: dict[str, Any] = {"bounds": None, "gravity": settings.gravity, PERIODIC: None}
    if settings.bounds is not None:
        sides = np.array([float(side) for side in settings.bounds])
        if dropped and len(sides) == 6:
            sides = sides.reshape(3, 2)[kept]
        if sides.size != 2 * dim:
            raise InputError(f"--bounds has {sides.size} numbers, expected {2 * dim} as {has}")
        fields["bounds"] = sides.reshape(dim, 2).tolist()
    if dropped and settings.gravity is not None and len(settings.gravity) == 3:
        if pull := settings.gravity["xyz".index(dropped)]:
            raise InputError(f"--gravity is {pull:g} along {dropped}, and {has}; give it along those, or pass --dim 3")
        fields["gravity"] = [settings.gravity[axis] for axis in kept]
    if settings.periodic:
        for axis in sorted(set(settings.periodic) - {"none", *axes}):
            raise InputError(f"--periodic names {axis}, and {has}; name only those")
        fields[PERIODIC] = [axis in settings.periodic for axis in axes]
    return fields
