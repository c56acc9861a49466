"""Importing the large libraries without the garbage collector, which else takes a fifth of a short command's time."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """For a command's imports. Their objects live as long as the process, so no collection need look at them.

    The same then goes for all that is alive at exit, whose memory the system takes back in one piece.
    """
    if {"numba", "torch"} & sys.modules.keys() or not gc.isenabled():  # the process is another program's
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
