"""The outlines of solids, for pictures."""

from collections.abc import Sequence

import numpy as np
from contourpy import contour_generator

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.solid import Solid

SAMPLES = 300
"""Along the longer side of a section."""
SECTIONS = 7


def section(
    solids: Sequence[Solid], box: np.ndarray, axes: Sequence[int], spacing: float, time: float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coordinates along the two `axes`, and the distance to the solids there, through the middle of the `box`."""
    sides = np.ptp(box[list(axes)], axis=1)
    counts = np.maximum(30, SAMPLES * sides / sides.max()).astype(int)
    along, upward = (np.linspace(box[axis, 0], box[axis, 1], count) for axis, count in zip(axes, counts, strict=True))
    points = np.tile(box.mean(axis=1), (counts.prod(), 1))
    points[:, list(axes)] = np.stack(np.meshgrid(along, upward), axis=-1).reshape(-1, 2)
    return along, upward, Boundary([solids], spacing).distances(points, time).reshape(counts[::-1])


def outlines(solids: Sequence[Solid], box: np.ndarray, up: int, spacing: float, time: float = 0.0) -> np.ndarray:
    """[segments, 2, dim], within the `box` [dim, 2]. In 3D they are those of a few upright sections."""
    dim = len(box)
    axes = [int(up == 0), up]
    across = [axis for axis in range(dim) if axis not in axes]
    segments = [np.empty((0, 2, dim))]
    for place in np.linspace(box[across, 0], box[across, 1], SECTIONS + 2)[1:-1, 0] if across else [0.0]:
        plane = box.copy()
        plane[across] = place
        for line in contour_generator(*section(solids, plane, axes, spacing, time)).lines(0.0):
            points = np.full((len(line), dim), place)
            points[:, axes] = line
            segments.append(np.stack([points[:-1], points[1:]], axis=1))
    return np.concatenate(segments)
