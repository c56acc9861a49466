"""PySPH's output, as .hdf5 or .npz. A file is one frame.

It holds several particle arrays, such as "fluid" and "boundary". They are joined, with their names as the type.
"""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gns_kan.data.conversion.tables.table import Columns, Table
from gns_kan.data.formats.hdf5 import checked_array
from gns_kan.data.formats.npz import MAX_BYTES
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.pickles import load_arrays, read_npy_header

_ParticleArrays = dict[str, dict[str, np.ndarray]]
"""By the array's name, and then by the property's. A property is flat: [particles * components]."""

_HEADINGS = {"m": "mass", "rho": "density"}
_BOOKKEEPING = ("tag", "gid", "pid")
"""Whether a particle is real, its number within its array, and its MPI rank."""
_REAL_TAG = 0
"""The other tags mark copies: of another rank's particles, and periodic or mirrored ghosts."""
_NO_GID = 2**32 - 1
"""What every particle has in a run without MPI."""


def is_pysph(path: Path) -> bool:
    """Whether a .hdf5 or .npz file has PySPH's entries."""
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return {"particles.npy", "solver_data.npy"} <= set(archive.namelist())
        with h5py.File(path, "r", locking=False) as file:
            return "particles" in file and "solver_data" in file
    except (OSError, zipfile.BadZipFile):
        return False


def read_pysph(path: Path) -> Iterator[Table]:
    if path.suffix.lower() == ".npz":
        clock = _read_pickled(path, "solver_data.npy")
    else:
        with h5py.File(path, "r", locking=False) as file:
            clock = dict(file["solver_data"].attrs)
    step = float(clock["count"]) if "count" in clock else None
    time = float(clock["t"]) if "t" in clock else None
    yield Table(columns=partial(_read_columns, path), step=step, time=time)


def _read_columns(path: Path) -> Columns:
    arrays = _read_npz_arrays(path) if path.suffix.lower() == ".npz" else _read_hdf5_arrays(path)
    parts = []
    for index, name in enumerate(sorted(arrays)):
        part = _real_particles(f"{path}, array {name}", arrays[name])
        part["type"] = np.full(len(part["x"]), name)
        if _has_usable_gids(part):
            part["id"] = part["gid"].astype(np.int64) + index * 2**32  # each array counts from 0
        parts.append(part)
    if not parts:
        raise InputError(f"{path}: has no particle arrays")
    return _join([part for part in parts if len(part["x"])] or parts)


def _read_hdf5_arrays(path: Path) -> _ParticleArrays:
    arrays: _ParticleArrays = {}
    with h5py.File(path, "r", locking=False) as file:
        for name, group in file["particles"].items():
            arrays[name] = {}
            for key, values in group["arrays"].items():
                if values.attrs["stored"]:  # the other properties are listed, but empty
                    arrays[name][key] = checked_array(str(path), key, values, has_frames=False)[()]
    return arrays


def _read_npz_arrays(path: Path) -> _ParticleArrays:
    arrays: _ParticleArrays = {}
    for name, entry in _read_pickled(path, "particles.npy").items():
        if not isinstance(entry, dict) or not isinstance(entry.get("arrays"), dict):
            raise InputError(f"{path}: {name} is not a particle array")
        arrays[name] = {key: np.asarray(values) for key, values in entry["arrays"].items()}
    return arrays


def _read_pickled(path: Path, member: str) -> dict[str, Any]:
    """A dictionary that NumPy saved as an array of one object."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            if archive.getinfo(member).file_size > MAX_BYTES:
                raise ValueError(f"it expands past the limit of {MAX_BYTES // 2**30} GiB")
            _, dtype = read_npy_header(file)
            content = load_arrays(file) if dtype.hasobject else None
    except Exception as error:  # a damaged archive or pickle can raise nearly anything
        raise InputError(f"{path}: cannot be read as PySPH's output: {first_line(error)}") from None
    match content:
        case [dict() as dictionary]:
            return dictionary
    raise InputError(f"{path}: {member} does not hold a dictionary, as it does in PySPH's output")


def _real_particles(name: str, properties: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns of one particle array, without the copies."""
    if "x" not in properties or "y" not in properties:
        raise InputError(f"{name}: has no x and y, only {sorted(properties)[:30]}")
    count = properties["x"].size
    columns = {"z": np.zeros(count)}  # which a 2D run need not save
    for key, values in properties.items():
        components = values.size // count if count else 1
        if values.ndim != 1 or values.size != count * components or components == 0:
            raise InputError(f"{name}: {key} has the shape {values.shape}, for {count} particles")
        columns[_HEADINGS.get(key, key)] = values if components == 1 else values.reshape(count, components)
    if "tag" not in columns:
        return columns
    is_real = columns["tag"] == _REAL_TAG
    return {heading: values[is_real] for heading, values in columns.items()}


def _has_usable_gids(part: Columns) -> bool:
    if "gid" not in part:
        return False
    gids = part["gid"]
    return _NO_GID not in gids and len(np.unique(gids)) == len(gids)


def _join(parts: list[dict[str, np.ndarray]]) -> Columns:
    """A column that some arrays lack is NaN for their particles. Ids are kept only if all arrays have them."""
    examples = {heading: values for part in parts for heading, values in part.items() if heading not in _BOOKKEEPING}
    if not all("id" in part for part in parts):
        examples.pop("id", None)
    columns = {}
    for heading, example in examples.items():
        pieces = [
            part[heading] if heading in part else np.full((len(part["x"]), *example.shape[1:]), np.nan)
            for part in parts
        ]
        columns[heading] = np.concatenate(pieces)
    return columns
