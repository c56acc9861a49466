"""How kernels that work on raw memory are compiled."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

part_of_kernel = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False)
"""For a function that only other Numba code calls, and that allocates nothing. That compiles in half the time."""


@cache
def _checksum(folder: Path) -> int:
    here = Path(__file__).parent
    sources = sorted([*folder.glob("*.py"), *here.glob("numba_*.py"), here / "simd.py"])
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


def versioned[Function: Callable[..., Any]](function: Function) -> Function:
    """Numba's cache notices a change to a kernel's own file only. So its name there covers those that it may use."""
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}"
    return function


def kernel(function: Callable[..., Any]) -> Any:
    """For a function that Python calls, and that allocates nothing."""
    return njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(versioned(function))
