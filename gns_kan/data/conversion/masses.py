"""The particles' masses, from a column of them or else from the grains' sizes."""

import math
from collections.abc import Mapping

import numpy as np

from gns_kan.runtime.errors import InputError

GRAIN_COLUMNS = {
    "radius": r"((particle|grain)_?)?radi(us|i)",
    "diameter": r"((particle|grain)_?)?diameters?",
    "density": r"((particle|grain)_?)?density|rho",
}
"""The spellings of the columns from which masses follow."""


def particle_masses(
    name: str, columns: Mapping[str, np.ndarray], moving: np.ndarray, grains: str
) -> tuple[np.ndarray | None, str | None]:
    """The masses [particles], if the columns give any, and what had to be assumed for that."""
    size = next((role for role in ("radius", "diameter") if role in columns), None)
    if "mass" in columns or size is None:
        return columns.get("mass"), None
    for role in {size, "density"} & set(columns):
        if len(wrong := columns[role][moving & (columns[role] <= 0)]):
            raise InputError(
                f"{name}: a {role} is {wrong[0]:g}, so no mass follows; --skip mass makes all masses equal"
            )
    radius = columns[size].astype(np.float64) / (2 if size == "diameter" else 1)
    volume = math.pi * radius**2 if grains == "discs" else 4 / 3 * math.pi * radius**3
    density = "with the density column" if "density" in columns else "all of density 1"
    return volume * columns.get("density", 1), f"Masses follow from the {size}, as of {grains}, {density}"
