"""HDF5 with a group for each trajectory: ours, that of geoelements/gns, and that of LagrangeBench."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gns_kan.data.formats.labels import labels_of, with_labels
from gns_kan.data.formats.solids import SOLIDS, read_solids, write_solids
from gns_kan.data.formats.sparse import SparseFrames
from gns_kan.data.headings import FieldRequests, field_headings
from gns_kan.data.lifetimes import stretches
from gns_kan.data.stored import SharedFile, StoredFrames
from gns_kan.data.trajectory import KINEMATIC, Trajectory, position_dtype, refuse_unmodelled
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.hdf5 import new_hdf5

FORMAT_VERSION = 3
"""A file has the lowest version that holds it: 3 if particles come and go, 2 if it has solids, and else 1."""
MOST_VALUES = 10**9
"""In one frame, or in one array of particle properties. Sizes cost a file nothing to declare."""
MOST_FRAMES = 10**7
LIFETIMES = "lifetimes"
RADIUS = "radius"
"""An attribute of a trajectory's group, as its labels are, since older releases refuse arrays that they do not know."""
ATTRIBUTES = "attributes"
FORCES = "forces"
FIELDS = "fields"
"""The group in which each of our trajectories has its output fields."""

# The particle types of LagrangeBench
PADDING = -1
WALL = 1
MOVING_WALL = 2
RIGID_BODY = 3


def natural_order(name: str) -> list[Any]:
    """A sort key by which 2 comes before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def read_hdf5(path: Path, skip: Collection[str] = (), requests: FieldRequests | None = None) -> list[Trajectory]:
    """The positions and the fields stay in the file."""
    shared = SharedFile(path)
    try:
        file = shared.get()
        if file.attrs.get("format_version", 1) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{path}: format version {file.attrs['format_version']} needs a newer gns-kan")
        names = sorted(file, key=natural_order)
        if not names or not all(isinstance(file[name], h5py.Group) for name in names):
            raise InputError(f"{path}: expected a group for each trajectory, found {names[:5] or 'nothing'}")
        groups = [_arrays(shared, name, f"{path}, {name}", skip, requests or {}) for name in names]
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


def _arrays(shared: SharedFile, key: str, name: str, skip: Collection[str], requests: FieldRequests) -> dict[str, Any]:
    """A group's arrays by name, with the positions unread. `FIELDS` has the unread arrays of each output field."""
    group = shared.get()[key]
    position_key = "position" if "position" in group else "positions"
    required = position_key, "particle_type"
    optional = "material_property", "mass"
    others = set(group) - {*required, *optional}
    own = {}
    version = shared.get().attrs.get("format_version", 0)  # other tools' files have none
    has_gaps = version > 2 and LIFETIMES in group
    if has_gaps:
        others.remove(LIFETIMES)
    has_solids = version > 1 and isinstance(group.get(SOLIDS), h5py.Group)
    if has_solids:
        others -= {SOLIDS, FORCES}
    if isinstance(group.get(FIELDS), h5py.Group):
        others.remove(FIELDS)
        own = {field: array for field, array in group[FIELDS].items() if field not in skip}
    kept = field_headings(name, requests, [*own, *sorted(others)]) or {field: [field] for field in own}
    refuse_unmodelled(name, others.difference(*kept.values()), skip)
    for entry in required:
        if entry not in group:
            raise InputError(f"{name}: {entry} is missing")

    positions = checked_array(name, position_key, group[position_key], has_frames=True)
    arrays: dict[str, Any] = {position_key: positions, FIELDS: {}, ATTRIBUTES: dict(group.attrs) if version else {}}
    if RADIUS in skip:
        arrays[ATTRIBUTES].pop(RADIUS, None)
    if has_gaps:
        arrays[LIFETIMES] = _read_lifetimes(name, group[LIFETIMES], positions.shape)
    if has_solids:
        arrays[SOLIDS] = read_solids(name, group[SOLIDS], positions.shape[-1], checked_array)
        arrays[FORCES] = checked_array(name, FORCES, group.get(FORCES), has_frames=False)[()].astype(np.float32)
        shape = len(positions), len(arrays[SOLIDS]), positions.shape[-1]
        if arrays[FORCES].shape != shape or not np.isfinite(arrays[FORCES]).all():
            raise InputError(f"{name}: {FORCES} must be finite, and of shape {shape}")
    for entry in ("particle_type", *(entry for entry in optional if entry in group and entry not in skip)):
        arrays[entry] = checked_array(name, entry, group[entry], has_frames=False)[()]
    for field, entries in kept.items():
        arrays[FIELDS][field] = []
        for entry in entries:
            array = checked_array(name, entry, own[entry] if entry in own else group[entry], has_frames=True)
            if array.shape[:2] != positions.shape[:2] or array.ndim < 2:
                raise InputError(
                    f"{name}: {entry} has shape {array.shape}, and an output field needs values for each frame and "
                    f"particle, {positions.shape[:2]}; gns-kan convert leaves it out with --skip {entry}"
                )
            arrays[FIELDS][field].append(array)
    return arrays


def _read_lifetimes(name: str, array: Any, shape: tuple[int, ...]) -> np.ndarray:
    """For positions of that `shape`."""
    lifetimes = checked_array(name, LIFETIMES, array, has_frames=False)[()]
    fits = len(shape) == 3 and lifetimes.shape == (shape[1], 2) and lifetimes.dtype.kind == "i"
    if not fits or (np.diff(lifetimes, prepend=0, append=shape[0]) < 0).any():
        raise InputError(f"{name}: {LIFETIMES} must give each particle's first frame, and the frame after its last")
    return lifetimes.astype(np.int64)


def checked_array(name: str, key: str, array: Any, has_frames: bool) -> h5py.Dataset:
    """The entry `key` of a file, if it is an array of numbers within the limits."""
    if not isinstance(array, h5py.Dataset) or array.shape is None or array.dtype.kind not in "fiu":
        raise InputError(f"{name}: {key} is not an array of numbers")
    frames = max(1, len(array)) if has_frames and array.ndim else 1
    if array.size > MOST_VALUES * frames or frames > MOST_FRAMES:
        raise InputError(f"{name}: {key} is past the limit of {MOST_FRAMES:,} frames of {MOST_VALUES:,} values")
    return array


def _trajectory(shared: SharedFile, name: str, arrays: dict[str, Any], own_types: set[int]) -> Trajectory:
    stored = arrays["position" if "position" in arrays else "positions"]
    types = arrays["particle_type"]
    shape = stored.shape or (0,)
    kept = None
    material = None
    if "position" in arrays and types.shape == shape[1:2]:
        if (types == PADDING).any():
            kept = np.flatnonzero(types != PADDING)
            types = types[kept]
            shape = (shape[0], len(kept), *shape[2:])
        if MOVING_WALL in own_types:  # a driven lid may stand still in the file, so only this tells it from a wall
            material = (types == MOVING_WALL).astype(np.float32)
        if own_types:
            types = np.select([np.isin(types, (WALL, MOVING_WALL)), types == RIGID_BODY], [KINEMATIC, 1], types)
    positions = StoredFrames(shared, stored.name, range(shape[0]), kept, shape[1:], position_dtype(stored.dtype))
    positions = replace(positions, lifetimes=arrays.get(LIFETIMES))
    fields = {field: _stored_field(positions, parts) for field, parts in arrays[FIELDS].items()}
    material = arrays.get("material_property", material)
    radius = arrays[ATTRIBUTES].get(RADIUS)
    trajectory = Trajectory.checked(name, positions, types, material, arrays.get("mass"), fields, radius=radius)
    trajectory = with_labels(trajectory, arrays[ATTRIBUTES])
    return replace(trajectory, solids=arrays.get(SOLIDS, ()), forces=arrays.get(FORCES), lifetimes=positions.lifetimes)


def _stored_field(positions: StoredFrames, parts: Sequence[h5py.Dataset]) -> StoredFrames:
    """The components of all `parts` side by side, for the frames and particles of the `positions`."""
    width = sum(math.prod(part.shape[2:]) for part in parts)
    return replace(
        positions,
        key=parts[0].name,
        further_keys=tuple(part.name for part in parts[1:]),
        frame_shape=(positions.frame_shape[0], width),
        dtype=np.dtype(np.float32),
    )


def write_hdf5(path: Path, trajectories: Iterable[Trajectory]) -> None:
    """Any frame can be read on its own. A full disk raises `OSError`."""
    with new_hdf5(path) as file:
        version = 1
        for index, trajectory in enumerate(trajectories):
            # Only a group that tracks its order takes an attribute of over 64 kB.
            group = file.create_group(f"trajectory_{index}", track_order=trajectory.radius is not None)
            _write_group(group, trajectory)
            if trajectory.solids:
                version = max(version, 2)
            if trajectory.has_gaps:
                version = 3
        file.attrs["format_version"] = version


def _write_group(group: h5py.Group, trajectory: Trajectory) -> None:
    group.attrs["source"] = trajectory.name.encode(errors="replace")
    group.attrs.update(labels_of(trajectory))
    if trajectory.radius is not None:
        group.attrs[RADIUS] = trajectory.radius
    _write_frames(group, "positions", trajectory.positions, trajectory.has_gaps)
    group["particle_type"] = trajectory.particle_types
    optional = {
        "material_property": trajectory.material_property,
        "mass": trajectory.mass,
        LIFETIMES: trajectory.lifetimes,
    }
    for field, array in optional.items():
        if array is not None:
            group[field] = array
    for field, values in trajectory.fields.items():
        _write_frames(group, f"{FIELDS}/{field}", values, trajectory.has_gaps)
    if trajectory.solids:
        write_solids(group, trajectory.solids)
        group[FORCES] = trajectory.forces


def _write_frames(group: h5py.Group, key: str, values: np.ndarray | StoredFrames, sparse: bool) -> None:
    if sparse:
        stored = SparseFrames(group, key, values.shape, values.dtype, compressed=True)
    else:
        stored = group.create_dataset(key, values.shape, values.dtype)
    for first, stretch in stretches(values):
        stored[first : first + len(stretch)] = stretch
