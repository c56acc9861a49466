"""Solids in an HDF5 file: a dataset's or a rollout's."""

from collections.abc import Callable, Sequence

import h5py
import numpy as np

from gns_kan.boundary.solid import Solid
from gns_kan.runtime.errors import InputError

SOLIDS = "solids"


def write_solids(group: h5py.Group, solids: Sequence[Solid]) -> None:
    """`solids/K` has the distances of the solid number K, with the rest of it as attributes."""
    for number, solid in enumerate(solids):
        stored = group.create_dataset(f"{SOLIDS}/{number}", data=solid.distances)
        stored.attrs["name"] = solid.name
        stored.attrs["grid"] = [solid.origin, solid.step, solid.velocity]
        stored.attrs["friction_and_until"] = solid.friction, solid.until


def read_solids(name: str, group: h5py.Group, dim: int, checked_array: Callable[..., h5py.Dataset]) -> list[Solid]:
    """From the group `solids`. The kernels do not check their indices, so all sizes are checked here."""
    solids = []
    for number in range(len(group)):
        key = f"{SOLIDS}/{number}"
        stored = checked_array(name, key, group.get(str(number)), has_frames=False)
        distances = stored[()].astype(np.float32)
        try:
            origin, step, velocity = grid = np.array(stored.attrs["grid"], dtype=np.float64).reshape(3, dim)
            friction, until = map(float, stored.attrs["friction_and_until"])
        except (TypeError, ValueError):
            raise InputError(f"{name}: the attributes of {key} are damaged") from None
        is_grid = distances.ndim == dim and (distances.size == 2 or min(distances.shape) > 1)
        finite = np.isfinite(grid).all() and np.isfinite(distances).all()
        if not (is_grid and finite and step.min() > 0 and 0 <= friction < np.inf and until >= 0):
            raise InputError(f"{name}: {key} is no {dim}D grid of finite distances with a friction of 0 or more")
        motion = {"velocity": velocity, "until": until, "friction": friction}
        solids.append(Solid(name=str(stored.attrs["name"]), origin=origin, step=step, distances=distances, **motion))  # type: ignore[arg-type]
    return solids
