"""Reading and writing named arrays of real numbers."""

import math
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from deeponet.data.formats import TORCH_SUFFIXES, entries_of
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.files import atomic_path

WRITTEN_SUFFIXES = ".npz", ".mat", ".h5", ".hdf5"
SUFFIXES = *WRITTEN_SUFFIXES, ".npy", *TORCH_SUFFIXES
FORMAT_VERSION = 1
VERSION_KEY = "deeponet_format_version"
MATLAB_NAME_LENGTH = 63
MOST_NAMES = 100_000
"""No more of a file's names are listed: dicts that repeat each other could give endless ones."""
MOST_VALUES = 2**30
"""The most numbers in the arrays that one command makes."""


def check_suffix(path: Path, suffixes: Sequence[str] = WRITTEN_SUFFIXES) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: expected a file that ends in {', '.join(suffixes)}")


def check_size(values: int, advice: str) -> None:
    if values > MOST_VALUES:
        raise InputError(f"the result would hold {values:,} values, and the limit is {MOST_VALUES:,}; {advice}")


class ArrayFile:
    """The arrays of a file, or of a folder of .npy files. Nothing from a file is run."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file")
        if not path.is_dir():
            check_suffix(path, SUFFIXES)
        self.path = path
        with self._reading("cannot be read"):
            self._loaders = dict(islice(entries_of(path), MOST_NAMES))
        self.names = list(self._loaders)
        if VERSION_KEY in self.names and (self.read(VERSION_KEY) != FORMAT_VERSION).any():
            raise InputError(f"{path}: its format version needs a newer gns-kan")

    def read(self, name: str, samples_axis: str = "first", ragged: bool = True) -> np.ndarray:
        """The array, in float32 or float64. Anything but finite real numbers and NaN is refused.

        A list of arrays becomes one, with an item for each sample. If it may be `ragged`, NaN pads the short items.
        """
        with self._reading(f"{name} cannot be read"):
            stored = self._loaders[name]()
            if isinstance(stored, list):
                array = np.moveaxis(_stacked(stored, ragged), 0, 0 if samples_axis == "first" else -1)
            else:
                array = _real_array(stored)
        if (infinite := np.isinf(array)).any():
            first = [int(index) for index in np.unravel_index(infinite.argmax(), array.shape)]
            raise InputError(
                f"{self.path}: {name} holds infinite values, the first at {first} (counted from 0); mark gaps with NaN"
            )
        if np.isnan(array).all():
            raise InputError(f"{self.path}: {name} holds only NaN")
        return array

    @contextmanager
    def _reading(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a damaged file can raise nearly anything
            raise InputError(f"{self.path}: {failure}: {first_line(error)}") from None


def _real_array(value: Any, may_be_empty: bool = False) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        if value.numel() * value.element_size() > value.untyped_storage().nbytes():  # as `expand` makes
            check_size(value.numel(), "save a smaller tensor")
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        value = np.array(value)
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise ValueError(f"it is a {type(value).__name__}, expected an array")
    array = np.asarray(value)
    if array.dtype.kind not in "fiub" or not (array.size or may_be_empty):
        raise ValueError(f"it must hold real numbers, but is {list(array.shape)} of {array.dtype}")
    return array.astype(np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64, copy=False)


def _stacked(items: list[Any], ragged: bool) -> np.ndarray:
    """[items, ...], each item padded with NaN to the size of the largest."""
    arrays = [_real_array(item, may_be_empty=True) for item in items]
    if all(array.squeeze().ndim <= 1 or not array.size for array in arrays):  # rows and columns are alike
        arrays = [array.ravel() for array in arrays]
    shapes = sorted({array.shape for array in arrays if array.size})
    if not shapes:
        raise ValueError("it is empty")
    if len(shapes) > 1 and (not ragged or len({len(shape) for shape in shapes}) > 1):
        raise ValueError(
            f"its items differ in shape, as {list(shapes[0])} and {list(shapes[-1])} do. Only the outputs and the "
            "points may differ in length: all samples share their sensors, with NaN where one has no value"
        )
    shape = [len(arrays), *map(max, zip(*shapes, strict=True))]
    check_size(math.prod(shape), "give its largest items fewer points")
    stacked = np.full(shape, np.nan, np.result_type(*{array.dtype for array in arrays}))
    for row, array in zip(stacked, arrays, strict=True):
        if array.size:
            row[tuple(map(slice, array.shape))] = array
    return stacked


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
            from scipy.io import savemat  # it takes a while to import

            savemat(stream, content)
        else:
            with h5py.File(stream, "w") as file:
                file.update(content)
