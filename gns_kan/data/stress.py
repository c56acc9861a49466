"""The field `stress`: positive in compression, as xx, yy, xy in 2D, and xx, yy, zz, xy, yz, xz in 3D."""

from typing import Any

STRESS = "stress"
PRESSURE = "pressure"
COMPONENTS = {2: ["xx", "yy", "xy"], 3: ["xx", "yy", "zz", "xy", "yz", "xz"]}
MATRIX = {2: [[0, 2], [2, 1]], 3: [[0, 3, 5], [3, 1, 4], [5, 4, 2]]}
"""By dimension: which component each entry of the tensor is."""


def pressure_of(stress: Any) -> Any:
    """[..., components] -> [..., 1]: the mean normal stress; in 2D, of the two in the plane."""
    dim = 2 if stress.shape[-1] == 3 else 3
    return stress[..., :dim].mean(-1)[..., None]


def pressing_forces(stress: Any, areas: Any) -> Any:
    """[pairs, dim]: the force with which `stress` [pairs, components] acts on the `areas` of solids under it."""
    return -(stress[:, MATRIX[areas.shape[1]]] * areas[:, None]).sum(-1)
