"""Frames in an HDF5 file, a dataset's or a rollout's, where many particles are absent at any one time."""

import h5py
import numpy as np

CHUNK_PARTICLES = 1024


class SparseFrames:
    """An HDF5 array [frames, particles, width] whose chunks of absent particles are not stored, and read as NaN.

    Where a few particles outstay those around them, their chunks are mostly NaN, which `compressed` makes cheap.
    """

    def __init__(
        self, group: h5py.Group, key: str, shape: tuple[int, ...], dtype: np.dtype, compressed: bool = False
    ) -> None:
        chunks = 1, min(CHUNK_PARTICLES, shape[1]), shape[2]
        filters = {"compression": "gzip", "compression_opts": 1} if compressed else {}
        self._array = group.create_dataset(key, shape, dtype, chunks=chunks, fillvalue=np.nan, **filters)

    def __setitem__(self, frames: slice, values: np.ndarray) -> None:
        start = frames.start or 0
        present = ~np.isnan(values[:, :, 0])
        used = np.logical_or.reduceat(present, np.arange(0, present.shape[1], CHUNK_PARTICLES), axis=1)
        for chunk in np.flatnonzero(used.any(axis=0)):
            first, last = np.flatnonzero(used[:, chunk])[[0, -1]]
            particles = slice(chunk * CHUNK_PARTICLES, (chunk + 1) * CHUNK_PARTICLES)
            self._array[start + first : start + last + 1, particles] = values[first : last + 1, particles]

    def resize(self, shape: tuple[int, ...]) -> None:
        self._array.resize(shape)
