"""Peak depth, peak velocity and the deposit, seen from above. In 2D a map is one row of cells."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from gns_kan.answers.gauges import REACH, WET
from gns_kan.data.metadata import Metadata

MOST_CELLS = 4_000_000
MARGIN = 5
"""Dry cells that a map keeps around the flow."""


class Maps(NamedTuple):
    """Each grid is [cells along the first level axis, cells along the second or 1]."""

    corner: np.ndarray
    """[2]: the lowest corner of the first cell."""
    cell: float
    peak_depth: np.ndarray
    peak_velocity: np.ndarray
    deposit: np.ndarray
    """Its depth in the last frame."""
    surface: np.ndarray
    """The elevation of its top, or NaN."""

    def corners(self) -> np.ndarray:
        """[2, 2]: the lowest and the highest."""
        return np.stack([self.corner, self.corner + self.cell * np.array(self.deposit.shape)])

    def centres(self, axis: int) -> np.ndarray:
        return self.corner[axis] + self.cell * (np.arange(self.deposit.shape[axis]) + 0.5)


class MapRecorder:
    """Depth and velocity are those that a gauge in the middle of a cell would give."""

    def __init__(self, metadata: Metadata, first: np.ndarray) -> None:
        assert metadata.spacing
        self.metadata = metadata
        self.spacing = metadata.spacing
        self.up = metadata.down[0]
        self.axes = tuple(axis for axis in range(metadata.dim) if axis != self.up)
        lower, upper = np.array(metadata.bounds)[list(self.axes)].T
        self.cell = max(REACH * self.spacing, (np.prod(upper - lower) / MOST_CELLS) ** (1 / len(self.axes)))
        self.corner = np.append(lower, 0.0)[:2]
        shape = np.append(np.ceil((upper - lower) / self.cell - 1e-6), 1)[:2].clip(min=1).astype(int).tolist()
        self.sums = np.zeros((*shape, 4))
        self.peaks = np.zeros((*shape, 2))
        self.depth_of_one = self.spacing**metadata.dim / self.cell ** len(self.axes)
        self.see(first, np.zeros_like(first))

    def see(self, points: np.ndarray, moves: np.ndarray) -> None:
        self.last = points
        self._add(points, moves, self.peaks)

    def _add(self, points: np.ndarray, moves: np.ndarray, peaks: np.ndarray) -> None:
        wet = WET * self.spacing / self.depth_of_one
        _raise_peaks(peaks, self.sums, points, moves, self.axes, self.corner, self.cell, wet)

    def maps(self) -> Maps:
        final = np.zeros_like(self.peaks)
        self._add(self.last, np.zeros_like(self.last), final)
        surface = np.full(final.shape[:2], np.nan)
        cells = np.zeros((len(self.last), 2), dtype=np.int64)
        cells[:, : len(self.axes)] = (self.last[:, self.axes] - self.corner[: len(self.axes)]) // self.cell
        np.fmax.at(
            surface, tuple(cells.clip(0, np.array(surface.shape) - 1).T), self.last[:, self.up] + self.spacing / 2
        )
        reached = np.argwhere(self.peaks[..., 0] > 0) if self.peaks.any() else np.zeros((1, 2), dtype=int)
        first = (reached.min(axis=0) - MARGIN).clip(min=0)
        kept = tuple(map(slice, first, reached.max(axis=0) + MARGIN + 1))
        return Maps(
            corner=self.corner + self.cell * first,
            cell=self.cell,
            peak_depth=self.peaks[kept][..., 0] * self.depth_of_one,
            peak_velocity=self.peaks[kept][..., 1] / self.metadata.frame_time,
            deposit=final[kept][..., 0] * self.depth_of_one,
            surface=surface[kept],
        )


@njit(cache=True, nogil=True)
def _raise_peaks(
    peaks: Any, sums: Any, points: Any, moves: Any, axes: Any, corner: Any, cell: float, wet: float
) -> None:
    """`peaks` [rows, columns, 2] has the most particles and the fastest mean move of each cell. `sums` stays zeros."""
    rows, columns, _ = sums.shape
    touched = []
    for particle in range(len(points)):
        u = min(max((points[particle, axes[0]] - corner[0]) / cell - 0.5, 0.0), rows - 1.0)
        v = min(max((points[particle, axes[-1]] - corner[1]) / cell - 0.5, 0.0), columns - 1.0)
        for row in range(int(u), min(int(u) + 2, rows)):
            for column in range(int(v), min(int(v) + 2, columns)):
                weight = (1 - abs(u - row)) * (1 - abs(v - column))
                if sums[row, column, 3] == 0:
                    touched.append((row, column))
                sums[row, column, 3] += weight
                for axis in range(points.shape[1]):
                    sums[row, column, axis] += weight * moves[particle, axis]
    for row, column in touched:
        x, y, z, count = sums[row, column]
        peaks[row, column, 0] = max(peaks[row, column, 0], count)
        if count >= wet:
            peaks[row, column, 1] = max(peaks[row, column, 1], np.sqrt(x * x + y * y + z * z) / count)
        sums[row, column] = 0
