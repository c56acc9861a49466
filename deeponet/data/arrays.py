"""Named arrays in .npz, .mat and HDF5 files."""

import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike
from scipy.io import loadmat, savemat, whosmat

from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.files import atomic_path
from gns_kan.runtime.pickles import load_arrays, read_npy_header

SUFFIXES = ".npz", ".mat", ".h5", ".hdf5"
FORMAT_VERSION = 1
VERSION_KEY = "deeponet_format_version"
MATLAB_NAME_LENGTH = 63
MOST_PICKLED_ITEMS = 16
"""A longer object array in a .npz file is not a tuple of inputs and points, and is refused."""
MOST_VALUES = 2**30
"""The most numbers in the arrays that one command makes."""


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: expected a file that ends in {', '.join(SUFFIXES)}")


def check_size(values: int, advice: str) -> None:
    if values > MOST_VALUES:
        raise InputError(f"the result would hold {values:,} values, and the limit is {MOST_VALUES:,}; {advice}")


class ArrayFile:
    """Reads arrays one at a time, and runs nothing from the file. MATLAB's arrays have the axes that MATLAB shows."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        check_suffix(path)
        self.path = path
        self.names: list[str] = []
        self._pickled: dict[str, tuple[str, int]] = {}
        """For each item of an object array in a .npz file: the archive's member, and the item's index in it."""
        with self._reading("cannot be read"):
            self.kind = ".h5" if h5py.is_hdf5(path) else path.suffix.lower()  # MATLAB's v7.3 is HDF5
            if self.kind == ".npz":
                self._list_npz()
            elif self.kind == ".mat":
                self.names = [name for name, *_ in whosmat(path)]
            else:
                with h5py.File(path) as file:
                    file.visit_links(self.names.append)
                    self.names = [name for name in self.names if isinstance(file.get(name), h5py.Dataset)]
        if VERSION_KEY in self.names and (self.read(VERSION_KEY) != FORMAT_VERSION).any():
            raise InputError(f"{path}: its format version needs a newer gns-kan")

    def read(self, name: str) -> np.ndarray:
        """The array, in float32 or float64. Anything but finite real numbers is refused."""
        with self._reading(f"{name} cannot be read"):
            array = np.asarray(self._stored(name))
        if array.dtype.kind not in "fiub" or not array.size:
            raise InputError(f"{self.path}: {name} must hold real numbers, but is {list(array.shape)} of {array.dtype}")
        array = array.astype(np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64, copy=False)
        if not (finite := np.isfinite(array)).all():
            first = [int(index) for index in np.unravel_index(finite.argmin(), array.shape)]
            raise InputError(f"{self.path}: {name} holds NaN or infinite values, the first at {first} (counted from 0)")
        return array

    def _list_npz(self) -> None:
        """DeepXDE saves the inputs and the points as one object array `X`. Its items get the names X/0 and X/1."""
        with zipfile.ZipFile(self.path) as archive:
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                items = {f"{name}/{index}": (member, index) for index in range(_pickled_items(archive, member))}
                self._pickled |= items
                self.names += list(items) or [name]

    def _stored(self, name: str) -> ArrayLike:
        if name in self._pickled:
            return _read_pickled(self.path, *self._pickled[name])
        if self.kind == ".npz":
            with np.load(self.path, allow_pickle=False) as archive:
                return archive[name]
        if self.kind == ".mat":
            return loadmat(self.path, variable_names=[name])[name]
        with h5py.File(self.path) as file:
            return file[name][()].T if "MATLAB_class" in file[name].attrs else file[name][()]

    @contextmanager
    def _reading(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a damaged file can raise nearly anything
            raise InputError(f"{self.path}: {failure}: {first_line(error)}") from None


def _pickled_items(archive: zipfile.ZipFile, member: str) -> int:
    """The length of a short object array, or 0 for anything else. Only the header is read."""
    with archive.open(member) as file:
        try:
            shape, dtype = read_npy_header(file)
        except ValueError:  # it is no array, which matters only if it is asked for
            return 0
    if dtype == np.object_ and len(shape) == 1 and shape[0] <= MOST_PICKLED_ITEMS:
        return shape[0]
    return 0


def _read_pickled(path: Path, member: str, index: int) -> np.ndarray:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        read_npy_header(file)
        item = load_arrays(file)[index]
    if not isinstance(item, np.ndarray):
        raise ValueError(f"it is a {type(item).__name__}, expected an array")
    return item


def storable_names(path: Path, names: Sequence[str], taken: Sequence[str]) -> dict[str, str]:
    """A distinct name that the file's format allows for each of `names`. Those that need no change choose first."""
    is_matlab = path.suffix.lower() == ".mat"
    allowed = {name: _matlab_name(name) if is_matlab else re.sub(r"[/\\]", "_", name) for name in names}
    used = {VERSION_KEY, *taken}
    stored = {}
    for name in sorted(names, key=lambda name: allowed[name] != name or name in used):
        stored[name] = allowed[name]
        number = 1
        while stored[name] in used:
            number += 1
            stored[name] = f"{allowed[name][: MATLAB_NAME_LENGTH - 4]}_{number}"
        used.add(stored[name])
    return {name: stored[name] for name in names}


def _matlab_name(name: str) -> str:
    """A letter, then ASCII letters, digits and underscores. Greek letters are spelled out."""

    def spelled(match: re.Match[str]) -> str:
        words = unicodedata.name(match[0], "").split()
        return words[-1].lower() if "GREEK" in words else "_"

    name = re.sub(r"\W", spelled, name, flags=re.ASCII)
    return (name if name[:1].isalpha() else f"x{name}")[:MATLAB_NAME_LENGTH]


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the arrays in the format that the name's ending gives."""
    content: dict[str, Any] = {**arrays, VERSION_KEY: FORMAT_VERSION}
    with atomic_path(path) as partial, partial.open("w+b") as stream:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(stream, "w") as archive:  # np.savez takes the name `file` for its own argument
                for name, array in content.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
        elif path.suffix.lower() == ".mat":
            savemat(stream, content)
        else:
            with h5py.File(stream, "w") as file:
                file.update(content)
