"""Reading pickled NumPy arrays without running anything that the pickle names.

NumPy's own constructors are not offered to the pickle either: given an object dtype and raw bytes, they
would take those bytes for pointers. Stand-ins record what the pickle asks for, and plain arrays are built after.
"""

import pickle
from typing import IO, Any

import numpy as np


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
        self.value = _resolve(data, depth=3)  # an array of objects becomes nested lists
        for length in reversed(shape[1:]):
            self.value = [self.value[start : start + length] for start in range(0, len(self.value), length)]


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return dtype.view(data)[0]


def _resolve(value: Any, depth: int) -> Any:
    if isinstance(value, _Array):
        return value.value
    if isinstance(value, list | tuple) and depth:
        return [_resolve(item, depth - 1) for item in value]
    return value


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {"_reconstruct": _Array, "ndarray": _Array, "dtype": _Dtype, "scalar": _scalar}
        if module in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray") and name in stand_ins:
            stand_in: Any = stand_ins[name]
            return lambda *arguments: stand_in(*arguments)  # a fresh function, so the pickle cannot alter ours
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain arrays are read")


def load_arrays(file: IO[bytes]) -> Any:
    """Unpickle numeric arrays, numbers and sequences of them. Sequences and object arrays become lists."""
    return _resolve(_ArrayUnpickler(file).load(), depth=1)
