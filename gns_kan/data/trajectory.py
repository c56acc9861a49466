"""One simulation: the particles' positions over time, and what the particles are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gns_kan.runtime.errors import InputError

PARTICLE_TYPES = 9
KINEMATIC = 3
WATER = 5
SAND = 6
INITIAL_FRAMES = 6  # Every rollout starts here, whatever history its model reads, so that errors compare.


@dataclass(frozen=True)
class Trajectory:
    """Build one with `checked` from arrays of unknown origin."""

    name: str
    """Where it came from, for messages."""
    positions: np.ndarray
    """[frames, particles, dim], float32 or float64."""
    particle_types: np.ndarray
    """[particles], int64."""
    material: np.ndarray
    """[particles, features], float32; there may be no features."""

    @property
    def moving(self) -> np.ndarray:
        """[particles], true where the particle is not kinematic."""
        return self.particle_types != KINEMATIC

    @classmethod
    def checked(cls, name: str, positions: Any, particle_types: Any, material: Any = None) -> "Trajectory":
        """Check the arrays. A single type or material value stands for all particles."""
        positions = _numbers(name, "positions", positions)
        if positions.ndim != 3 or positions.shape[2] not in (2, 3) or positions.size == 0:
            raise InputError(f"{name}: positions have shape {positions.shape}, expected (frames, particles, 2 or 3)")
        positions = positions.astype(np.float32 if positions.dtype.itemsize <= 4 else np.float64, copy=False)
        count = positions.shape[1]

        types = _per_particle(name, "particle_type", particle_types, count)
        unknown = types[~np.isin(types, np.arange(PARTICLE_TYPES))]
        if types.shape[1] != 1:
            raise InputError(f"{name}: particle_type has shape {types.shape}, expected ({count},)")
        if unknown.size:
            raise InputError(
                f"{name}: particle_type holds {unknown[0]}, expected whole numbers from 0 to {PARTICLE_TYPES - 1}"
            )
        if material is None:
            material = np.empty((count, 0))
        material = _per_particle(name, "material_property", material, count)
        return cls(name, positions, types[:, 0].astype(np.int64), material.astype(np.float32))


def _numbers(name: str, field: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name}: {field} has rows of different lengths") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name}: {field} holds {array.dtype} values, expected numbers")
    if not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name}: {field} holds {array[where]} at index {where}, expected finite numbers")
    return array


def _per_particle(name: str, field: str, value: Any, count: int) -> np.ndarray:
    array = _numbers(name, field, value)
    columns = array.reshape(-1, 1) if array.ndim < 2 else array
    if columns.ndim != 2 or len(columns) not in (1, count):
        raise InputError(f"{name}: {field} has shape {array.shape}, expected one value or {count} rows")
    return np.broadcast_to(columns, (count, columns.shape[1]))
