"""Process-wide settings that make CPU steps faster. Commands apply them; importing gns_kan does not."""

import ctypes
import os
import platform

from gns_kan.runtime.busy_cores import watch_load

# From malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def tune_process() -> None:
    """Call this before torch is imported."""
    # By default an idle OpenMP thread spins for milliseconds, far longer than the gap between two operations.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory for the next step, which would otherwise fault every page of it in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        watch_load()
