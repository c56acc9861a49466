"""Writing HDF5 so that a full disk is an `OSError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Create the file `path`.

    HDF5 crashes the process if it cannot empty a dataset's buffers when it closes the dataset. So it gets none:
    a Python file has no sieve buffer, and the cache of chunks is turned off.
    """
    with path.open("w+b") as stream, h5py.File(stream, "w", rdcc_nbytes=0) as file:
        yield file
