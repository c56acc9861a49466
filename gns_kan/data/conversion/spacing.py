"""How near the particles of a frame are to each other."""

from typing import Any

import numpy as np


def point_tree(points: np.ndarray, box: np.ndarray) -> Any:
    """A k-d tree of `points` [particles, dim]. `box` [dim] has the period of each axis, or 0."""
    from scipy.spatial import KDTree

    points = points.astype(np.float64)
    points[:, box > 0] = points[:, box > 0] % box[box > 0] % box[box > 0]  # -1e-20 % 1 is 1
    return KDTree(points, balanced_tree=False, boxsize=box if box.any() else None)


def nearest_distance(points: np.ndarray) -> float:
    """The median distance from a particle to the next, or 0 if there is only one."""
    if len(points) < 2:
        return 0.0
    distances = point_tree(points, np.zeros(points.shape[1])).query(points[:: len(points) // 1000 + 1], [2])[0]
    return float(np.median(distances))
