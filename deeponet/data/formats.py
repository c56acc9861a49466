"""What each file format holds, as names with functions that load them. Nothing from a file is run."""

import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import torch

from gns_kan.runtime.pickles import load_arrays, read_npy_header

Entries = Iterator[tuple[str, Callable[[], Any]]]
"""Each function gives an array or a tensor; a list of those; or whatever else the file has under that name."""

TORCH_SUFFIXES = ".pt", ".pth"
MOST_NAMED_ITEMS = 16
"""The items of a list up to this length have names of their own, such as `X/0`."""


def entries_of(path: Path) -> Entries:
    """The entries of a file, or of a folder of .npy files."""
    suffix = path.suffix.lower()
    if path.is_dir():
        for file in npy_files(path):
            yield from _npy_entries(file.relative_to(path).with_suffix("").as_posix(), partial(file.open, "rb"))
    elif h5py.is_hdf5(path):  # as MATLAB's v7.3 is
        yield from _hdf5_entries(path)
    elif suffix == ".npy":
        yield from _npy_entries(path.stem, partial(path.open, "rb"))
    elif suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        for member in members:
            yield from _npy_entries(member.removesuffix(".npy"), partial(_open_member, path, member))
    elif suffix == ".mat":
        yield from _matlab_entries(path)
    elif suffix in TORCH_SUFFIXES:
        yield from _torch_entries(path)
    else:
        raise ValueError("it is not an HDF5 file")


def npy_files(folder: Path) -> list[Path]:
    """The .npy files in the folder and one level below it, as in `train/f.npy`."""
    return sorted([*folder.glob("[!.]*.npy"), *folder.glob("[!.]*/[!.]*.npy")])


def _nested_entries(name: str, value: Any) -> Entries:
    """The entries of a value that is in memory. A dict's keys and a struct's fields follow its name after a `/`."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        structs = value.ravel(order="F")
        value = {field: structs[field][0] if len(structs) == 1 else structs[field] for field in value.dtype.names}
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _nested_entries(f"{name}/{key}".removeprefix("/"), item)
    elif isinstance(value, np.ndarray) and value.dtype == np.object_:  # MATLAB's cells
        yield from _list_entries(name, value.size, lambda: list(value.ravel(order="F")))
    elif isinstance(value, list | tuple):
        yield from _list_entries(name, len(value), lambda: list(value))
    else:
        yield name, lambda: value


def _list_entries(name: str, length: int, load: Callable[[], Any]) -> Entries:
    """A list has an array for each sample, or unrelated arrays, such as DeepXDE's inputs and points."""

    def item(index: int) -> Any:
        return load()[index]

    yield name, load
    if length <= MOST_NAMED_ITEMS:
        for index in range(length):
            yield f"{name}/{index}", partial(item, index)


@contextmanager
def _open_member(path: Path, member: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file


def _npy_entries(name: str, opened: Callable[[], Any]) -> Entries:
    def load() -> Any:
        with opened() as file:
            if read_npy_header(file)[1].hasobject:
                return load_arrays(file)
            file.seek(0)
            return np.load(file, allow_pickle=False)

    try:
        with opened() as file:
            shape, dtype = read_npy_header(file)
        if dtype.hasobject and not shape:  # how NumPy saves a dict
            yield from _nested_entries(name, load()[0])
        elif dtype.hasobject:
            yield from _list_entries(name, shape[0], load)
        else:
            yield name, load
    except (ValueError, pickle.UnpicklingError):  # this matters only if the entry is asked for
        yield name, load


def _matlab_entries(path: Path) -> Entries:
    from scipy.io import loadmat, whosmat  # it takes a while to import

    def load(name: str) -> Any:
        return loadmat(path, variable_names=[name])[name]

    for name, _, kind in whosmat(path):
        if kind in ("struct", "cell"):
            yield from _nested_entries(name, load(name))
        else:
            yield name, partial(load, name)


def _hdf5_entries(path: Path) -> Entries:
    def load(name: str) -> Any:
        with h5py.File(path) as file:
            if h5py.check_ref_dtype(file[name].dtype):  # MATLAB's cells, and the fields of its struct arrays
                return [_hdf5_values(file[reference]) for reference in file[name][()].ravel()]
            values = _hdf5_values(file[name])
            return list(values) if h5py.check_vlen_dtype(file[name].dtype) and file[name].ndim else values

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        for name in names:
            dataset = file.get(name)
            if not isinstance(dataset, h5py.Dataset) or name.startswith("#refs#/"):
                continue
            if h5py.check_ref_dtype(dataset.dtype):
                yield from _list_entries(name, dataset.size, partial(load, name))
            else:
                yield name, partial(load, name)


def _hdf5_values(dataset: h5py.Dataset) -> Any:
    """MATLAB's arrays get the axes that MATLAB shows."""
    return dataset[()].T if "MATLAB_class" in dataset.attrs else dataset[()]


def _torch_entries(path: Path) -> Entries:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:  # torch's own message suggests turning weights_only off
        raise ValueError("it is damaged, or holds more than tensors; save a dict of tensors") from None
    yield from _nested_entries("" if isinstance(content, dict) else path.stem, content)
