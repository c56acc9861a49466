"""The npz files of geoelements/gns: (positions, particle types[, material]) for each trajectory.

Ours keep unequal masses under the keys `mass_0`, `mass_1` and so on, output fields under keys such as
`field_0_pressure`, and likewise `radius_0`, `run_0` and `parameters_0`. geoelements/gns passes over them all.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from gns_kan.data.formats.labels import LABELS, labels_of, with_labels
from gns_kan.data.headings import FieldRequests, field_headings
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.pickles import dump_arrays, load_arrays, read_npy_header

MAX_BYTES = 256 * 2**30
"""A split is held in memory, so an archive that expands past this is refused unread."""


def read_npz(path: Path, skip: Collection[str] = (), requests: FieldRequests | None = None) -> list[Trajectory]:
    """Read all trajectories from the key `gns_data`, or else one from each key."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it expands past the limit of {MAX_BYTES // 2**30} GiB")
            if "gns_data.npy" in archive.namelist():
                entries = list(_read_member(archive, "gns_data.npy"))
            else:
                entries = [_read_member(archive, member) for member in archive.namelist()]
            members = set(archive.namelist())
            extra_members = members if "gns_data.npy" in members else ()  # or else each is a trajectory
            extras = [_read_extras(archive, extra_members, index) for index in range(len(entries))]
            fields = _read_fields(archive) if "gns_data.npy" in members else {}
    except Exception as error:  # a damaged archive or pickle can raise nearly anything
        raise InputError(f"{path}: cannot be read as npz: {first_line(error)}") from None
    if not entries:
        raise InputError(f"{path}: holds no trajectories")
    trajectories = []
    for index, entry in enumerate(entries):
        name = f"{path}, trajectory {index}"
        if not isinstance(entry, list | tuple) or len(entry) not in (2, 3):
            raise InputError(f"{name}: expected (positions, particle_type) or those and material_property")
        material = entry[2] if len(entry) == 3 else None
        own = {field: values for field, values in fields.get(index, {}).items() if field not in skip}
        mass = extras[index].get("mass")
        radius = None if "radius" in skip else extras[index].get("radius")
        trajectory = Trajectory.checked(name, entry[0], entry[1], material, mass, own, radius=radius)
        if requests:
            kept = field_headings(name, requests, own)
            chosen = {field: np.dstack([trajectory.fields[key] for key in keys]) for field, keys in kept.items()}
            trajectory = Trajectory.checked(name, entry[0], entry[1], material, mass, chosen, radius=radius)
        trajectories.append(with_labels(trajectory, extras[index]))
    return trajectories


def _read_extras(archive: zipfile.ZipFile, members: Collection[str], index: int) -> dict[str, Any]:
    """The masses, the radii and the labels of the trajectory with that `index`, where it has them."""
    extras = {}
    for key in ("mass", "radius", *LABELS):
        if (member := f"{key}_{index}.npy") in members:
            value = _read_member(archive, member)
            extras[key] = np.asarray(value).tolist() if key in LABELS else value
    return extras


def _read_fields(archive: zipfile.ZipFile) -> dict[int, dict[str, Any]]:
    """The fields of each trajectory that has any, by its index."""
    fields: dict[int, dict[str, Any]] = defaultdict(dict)
    for member in archive.namelist():
        if key := re.fullmatch(r"field_(\d+)_(.+)\.npy", member):
            fields[int(key[1])][key[2]] = _read_member(archive, member)
    return fields


def _read_member(archive: zipfile.ZipFile, member: str) -> Any:
    with archive.open(member) as file:
        _, dtype = read_npy_header(file)
        if dtype.hasobject:
            return load_arrays(file)
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
        return array.tolist() if dtype.names else array


def write_npz(path: Path, trajectories: Sequence[Trajectory]) -> None:
    """Write a file that geoelements/gns reads too."""
    entries = np.empty(len(trajectories), dtype=object)
    further: dict[str, Any] = {}
    for index, trajectory in enumerate(trajectories):
        if trajectory.solids:
            raise InputError(f"{trajectory.name}: has solids, which npz cannot hold; write HDF5")
        if trajectory.has_gaps:
            raise InputError(
                f"{trajectory.name}: its particles come and go, which npz cannot hold; "
                "write HDF5, by leaving out --format npz"
            )
        extra = [trajectory.material_property] if trajectory.material.size else []
        entries[index] = (np.asarray(trajectory.positions), trajectory.particle_types, *extra)
        for key, value in {"mass": trajectory.mass, "radius": trajectory.radius, **labels_of(trajectory)}.items():
            if value is not None:
                further[f"{key}_{index}"] = value
        for name, values in trajectory.fields.items():
            further[f"field_{index}_{name}"] = values
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("gns_data.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(entries))
            dump_arrays(entries, member)
        for key, value in further.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(value), allow_pickle=False)
