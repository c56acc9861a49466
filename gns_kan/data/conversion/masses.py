"""The particles' masses, from a column of them or else from the grains' sizes."""

import math
from collections.abc import Mapping

import numpy as np

from gns_kan.data.conversion.settings import Conversion
from gns_kan.runtime.errors import InputError


def grain_radii(columns: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """[particles], if the columns give a size. A size below 0 is a solver's mark for a particle that has none."""
    if "radius" in columns:
        return columns["radius"].astype(np.float64).clip(min=0)
    return columns["diameter"].astype(np.float64).clip(min=0) / 2 if "diameter" in columns else None


def particle_masses(
    name: str, columns: Mapping[str, np.ndarray], moving: np.ndarray, settings: Conversion
) -> tuple[np.ndarray | None, str | None]:
    """The masses [particles], if the columns give any, and what had to be assumed for that."""
    radius = grain_radii(columns)
    if "mass" in columns or radius is None or "mass" in (settings.skip or []):
        return columns.get("mass"), None
    size = "radius" if "radius" in columns else "diameter"
    for role in {size, "density"} & set(columns):
        if len(wrong := columns[role][moving & (columns[role] <= 0)]):
            raise InputError(
                f"{name}: a {role} is {wrong[0]:g}, so no mass follows; --skip mass makes all masses equal"
            )
    volume = math.pi * radius**2 if settings.grains == "discs" else 4 / 3 * math.pi * radius**3
    density = "with the density column" if "density" in columns else "all of density 1"
    return volume * columns.get("density", 1), f"Masses follow from the {size}, as of {settings.grains}, {density}"
