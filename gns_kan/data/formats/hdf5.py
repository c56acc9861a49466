"""HDF5 with a group for each trajectory: ours, that of geoelements/gns, and that of LagrangeBench."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gns_kan.data.stored import SharedFile, StoredFrames
from gns_kan.data.trajectory import KINEMATIC, Trajectory, position_dtype, refuse_unmodelled
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.hdf5 import new_hdf5

FORMAT_VERSION = 1
MOST_VALUES = 10**9
"""In one frame, or in one array of particle properties. Sizes cost a file nothing to declare."""
MOST_FRAMES = 10**7
STRETCH = 2**23
"""Coordinates written at a time."""

PADDING, WALL, MOVING_WALL, RIGID_BODY = -1, 1, 2, 3  # the types of LagrangeBench


def natural_order(name: str) -> list[Any]:
    """A sort key by which 2 comes before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def read_hdf5(path: Path, skip: Collection[str] = ()) -> list[Trajectory]:
    """The positions stay in the file."""
    shared = SharedFile(path)
    try:
        file = shared.get()
        if file.attrs.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{path}: format version {file.attrs['format_version']} needs a newer gns-kan")
        names = sorted(file, key=natural_order)
        if not names or not all(isinstance(file[name], h5py.Group) for name in names):
            raise InputError(f"{path}: expected a group for each trajectory, found {names[:5] or 'nothing'}")
        groups = [_arrays(shared, name, f"{path}, {name}", skip) for name in names]
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"{path}: cannot be read as HDF5: {first_line(error)}") from None
    types = _lagrangebench_types(groups)
    return [_trajectory(shared, f"{path}, {name}", group, types) for name, group in zip(names, groups, strict=True)]


def _lagrangebench_types(groups: Sequence[dict[str, Any]]) -> set[int]:
    """The types of a file that numbers them as LagrangeBench does, and otherwise none.

    Its copies of DeepMind's datasets keep DeepMind's numbers, which are ours: 3 is kinematic, and 5 to 7 are materials.
    """
    types = {kind for group in groups if "position" in group for kind in np.unique(group["particle_type"]).tolist()}
    from_deepmind = max(types, default=0) > RIGID_BODY and not types & {WALL, MOVING_WALL}
    return set() if from_deepmind else types


def _arrays(shared: SharedFile, key: str, name: str, skip: Collection[str]) -> dict[str, Any]:
    group = shared.get()[key]
    fields = ("position" if "position" in group else "positions", "particle_type", "material_property", "mass")
    refuse_unmodelled(name, set(group) - set(fields), skip)
    for field in fields[:2]:
        if field not in group:
            raise InputError(f"{name}: {field} is missing")
    arrays = {field: group[field] for field in fields if field in group and (field in fields[:2] or field not in skip)}
    for field, array in arrays.items():
        if not isinstance(array, h5py.Dataset) or array.shape is None or array.dtype.kind not in "fiu":
            raise InputError(f"{name}: {field} is not an array of numbers")
        frames = max(1, len(array)) if field == fields[0] and array.ndim else 1
        if array.size > MOST_VALUES * frames or frames > MOST_FRAMES:
            raise InputError(f"{name}: {field} is past the limit of {MOST_FRAMES:,} frames of {MOST_VALUES:,} values")
    return {field: array if field == fields[0] else array[()] for field, array in arrays.items()}


def _trajectory(shared: SharedFile, name: str, arrays: dict[str, Any], own_types: set[int]) -> Trajectory:
    stored, types = arrays["position" if "position" in arrays else "positions"], arrays["particle_type"]
    shape, kept, material = stored.shape or (0,), None, None
    if "position" in arrays and types.shape == shape[1:2]:
        if (types == PADDING).any():
            kept = np.flatnonzero(types != PADDING)
            types, shape = types[kept], (shape[0], len(kept), *shape[2:])
        if MOVING_WALL in own_types:  # a driven lid may stand still in the file, so only this tells it from a wall
            material = (types == MOVING_WALL).astype(np.float32)
        if own_types:
            types = np.select([np.isin(types, (WALL, MOVING_WALL)), types == RIGID_BODY], [KINEMATIC, 1], types)
    positions = StoredFrames(shared, stored.name, range(shape[0]), kept, shape[1:], position_dtype(stored.dtype))
    return Trajectory.checked(name, positions, types, arrays.get("material_property", material), arrays.get("mass"))


def write_hdf5(path: Path, trajectories: Sequence[Trajectory]) -> None:
    """Uncompressed, so that any frame reads at once. A full disk raises `OSError`."""
    with new_hdf5(path) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for index, trajectory in enumerate(trajectories):
            _write_group(file.create_group(f"trajectory_{index}"), trajectory)


def _write_group(group: h5py.Group, trajectory: Trajectory) -> None:
    frames, count, dim = trajectory.positions.shape
    group.attrs["source"] = trajectory.name.encode(errors="replace")
    positions = group.create_dataset("positions", (frames, count, dim), trajectory.positions.dtype)
    length = max(1, STRETCH // (count * dim))
    for first in range(0, frames, length):
        positions[first : first + length] = trajectory.positions[first : first + length]
    group["particle_type"] = trajectory.particle_types
    for field, array in {"material_property": trajectory.material_property, "mass": trajectory.mass}.items():
        if array is not None:
            group[field] = array
