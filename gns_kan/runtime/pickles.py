"""Writing pickled arrays that any NumPy reads, and reading them without running anything that the pickle names.

NumPy's own constructors are not offered to the pickle either: given an object dtype and raw bytes, they
would take those bytes for pointers. Stand-ins record what the pickle asks for, and plain arrays are built after.
"""

import io
import math
import pickle
import warnings
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code
        self.byte_order: Any = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]

    def view(self, data: bytes) -> np.ndarray:
        dtype = np.dtype(self.code).newbyteorder(self.byte_order)
        if dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds {dtype} values, expected numbers")
        return np.frombuffer(data, dtype).copy()


class _Array:
    def __init__(self, *placeholders: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        if not isinstance(data, list):
            self.value = dtype.view(data).reshape(shape, order="F" if fortran else "C")
            return
        self.value = _resolve(data, depth=4)  # an array of objects becomes nested lists
        for length in reversed(shape[1:]):
            self.value = [self.value[start : start + length] for start in range(0, len(self.value), length)]


def _scalar(dtype: _Dtype, data: bytes) -> np.generic:
    return dtype.view(data)[0]


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return dtype.view(data).reshape(shape, order=order)


def _storage(data: bytes) -> Any:
    """Stands in for `torch.storage._load_from_bytes`, which would unpickle anything."""
    import torch

    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception:  # torch's own message suggests turning weights_only off
        raise pickle.UnpicklingError("a tensor in it is damaged, or holds more than numbers") from None


def _tensor(storage: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *rest: Any) -> np.ndarray:
    import torch

    with warnings.catch_warnings(action="ignore"):  # that the kind of storage in old pickles is deprecated
        flat = torch.empty(0, dtype=storage.dtype).set_(storage.untyped())
    if math.prod(shape) > len(flat):
        raise pickle.UnpicklingError("a tensor in it is larger than its storage")
    return flat.as_strided(shape, strides, offset).numpy()


def _resolve(value: Any, depth: int) -> Any:
    """Replace the stand-ins by their arrays, down to `depth` levels of containers."""
    if isinstance(value, _Array):
        return value.value
    if isinstance(value, list | tuple) and depth:
        return [_resolve(item, depth - 1) for item in value]
    if isinstance(value, dict) and depth:
        return {key: _resolve(item, depth - 1) for key, item in value.items()}
    return value


_STAND_INS: dict[str, Any] = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin-1"),  # how protocol 2 writes bytes
    "collections.OrderedDict": lambda: {},
    "torch.storage._load_from_bytes": _storage,
    "torch._utils._rebuild_tensor_v2": _tensor,
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get(f"{module}.{name}".replace("numpy._core", "numpy.core")):
            return lambda *arguments: stand_in(*arguments)  # a fresh function, so the pickle cannot alter ours
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain arrays are read")


class _ArrayPickler(pickle.Pickler):
    """NumPy 2 would name functions in `numpy._core`, which the NumPy 1.23 of geoelements/gns lacks."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return NotImplemented
        state = np.asarray(value).__reduce__()[2]
        return np.ndarray, ((0,), "b"), state


def dump_arrays(content: Any, file: IO[bytes]) -> None:
    """Pickle numbers, text, arrays and containers of them. A NumPy scalar becomes an array without axes."""
    _ArrayPickler(file, protocol=4).dump(content)


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the dtype of a .npy file. If the dtype has objects, what follows is a pickle for `load_arrays`."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def load_arrays(file: IO[bytes]) -> Any:
    """Unpickle numbers, text, arrays, tensors and containers of them. Tensors become arrays, object arrays lists."""
    return _resolve(_ArrayUnpickler(file).load(), depth=2)
