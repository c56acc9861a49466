"""Frames in an HDF5 file, a dataset's or a rollout's, where many particles are absent at any one time."""

import zlib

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
            if self._array.compression:
                for frame in range(first, last + 1):
                    self._write_chunk((start + frame, int(particles.start), 0), values[frame, particles])
            else:
                self._array[start + first : start + last + 1, particles] = values[first : last + 1, particles]

    def _write_chunk(self, corner: tuple[int, int, int], values: np.ndarray) -> None:
        """Positions hardly compress, so a chunk that is a quarter full or more skips the filter."""
        chunk = np.full(self._array.chunks[1:], np.nan, self._array.dtype)
        chunk[: len(values)] = values
        is_full = np.count_nonzero(np.isnan(chunk)) <= 0.75 * chunk.size
        content = chunk.tobytes() if is_full else zlib.compress(chunk.tobytes(), 1)
        self._array.id.write_direct_chunk(corner, content, filter_mask=int(is_full))

    def resize(self, shape: tuple[int, ...]) -> None:
        self._array.resize(shape)
