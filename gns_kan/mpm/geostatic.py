"""The stress in ground at rest, with which a body starts so that it does not ring under its own weight."""

import numpy as np

from gns_kan.boundary.boundary import Boundary

GAP = 1.6
"""In spacings: a particle stands on another, or on a solid, that is no further below it than this."""


def overburden(positions: np.ndarray, masses: np.ndarray, up: int, boundary: Boundary) -> np.ndarray:
    """[particles]: the depth of each times the mean of the relative `masses` above it. It is 0 in a body in flight."""
    spacing = boundary.spacing
    level = np.delete(positions - positions.min(axis=0), up, axis=1)
    columns = np.floor(level / (2 * spacing) + 0.2).astype(np.int64)
    order = np.lexsort([-positions[:, up], *columns.T])
    heights = positions[order, up]
    begins = np.append(True, np.diff(columns[order], axis=0).any(axis=1) | (-np.diff(heights) > GAP * spacing))
    stack = np.cumsum(begins) - 1
    tops = np.flatnonzero(begins)
    bottoms = np.append(tops[1:], len(order)) - 1
    stands = boundary.distances(positions[order[bottoms]] - GAP * spacing * np.eye(positions.shape[1])[up]) < 0
    mass_above = np.cumsum(masses[order])
    mass_above -= (mass_above - masses[order])[tops][stack]
    mean_mass = mass_above / (np.arange(len(order)) - tops[stack] + 1)
    result = np.empty(len(order))
    result[order] = (heights[tops][stack] - heights + 0.4 * spacing) * mean_mass * stands[stack]
    return result
