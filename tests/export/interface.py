"""The C interface, and through it the C++ wrapper, from Python."""

import ctypes
from contextlib import contextmanager

import numpy as np


@contextmanager
def opened(build, path, device="cpu"):
    """Yields `call(name, *arguments)`, which raises the library's errors."""
    library, handle = ctypes.CDLL(str(next(build.glob("libinterface.*")))), ctypes.c_void_p()
    library.gns_kan_error.restype = ctypes.c_char_p

    def check(status):
        if status:
            raise RuntimeError(library.gns_kan_error().decode())

    def passed(value):
        if isinstance(value, np.ndarray):
            return np.ascontiguousarray(value).ctypes.data_as(ctypes.c_void_p)
        if isinstance(value, str):
            return value.encode()
        return None if value is None else ctypes.c_int64(value)

    check(library.gns_kan_open(bytes(path), device.encode(), ctypes.byref(handle)))
    try:
        yield lambda name, *values: check(getattr(library, f"gns_kan_{name}")(handle, *map(passed, values)))
    finally:
        library.gns_kan_close(handle)


def begin(call, scene):
    call("set_particles", len(scene.material), scene.particle_types.astype("i4"), scene.material.astype("f8"))
    for frame in scene.positions[:6]:
        call("push", frame.astype("f8"))


def stepped(call, scene, steps, prescribed=None):
    """The next frames, as [steps, particles, dim]."""
    frames = np.empty((steps, *scene.positions.shape[1:]))
    for step, frame in enumerate(frames):
        call("step", frame, None if prescribed is None else prescribed[step].astype("f8"))
    return frames
