"""The distance from many points to a chain of segments, in Numba."""

import math
from typing import Any

import numpy as np
from numba import njit

BLOCK = 16
"""Segments are passed over so many at a time, where the box around them is too far away to matter."""


@njit(cache=True, nogil=True, error_model="numpy")
def signed_distances(points: Any, ring: Any) -> Any:
    """[points]: from `points` [points, 2] to the closed `ring` [corners, 2]; negative inside it."""
    blocks = (len(ring) - 2) // BLOCK + 1
    boxes = np.empty((blocks, 4))
    for block in range(blocks):
        corners = ring[block * BLOCK : (block + 1) * BLOCK + 1]
        boxes[block] = corners[:, 0].min(), corners[:, 0].max(), corners[:, 1].min(), corners[:, 1].max()
    distances = np.empty(len(points))
    nearest_block = 0
    for row in range(len(points)):
        x = points[row, 0]
        y = points[row, 1]
        least = math.inf
        inside = False
        first_block = nearest_block  # that of the point before, which is mostly next to this one
        for turn in range(blocks):
            block = first_block + turn - (blocks if first_block + turn >= blocks else 0)
            beside = max(boxes[block, 0] - x, x - boxes[block, 1], 0.0)
            if beside > 0 and beside**2 + max(boxes[block, 2] - y, y - boxes[block, 3], 0.0) ** 2 > least:
                continue
            for corner in range(block * BLOCK, min((block + 1) * BLOCK, len(ring) - 1)):
                from_x = x - ring[corner, 0]
                from_y = y - ring[corner, 1]
                along_x = ring[corner + 1, 0] - ring[corner, 0]
                along_y = ring[corner + 1, 1] - ring[corner, 1]
                # A ray that goes up from a point inside crosses the ring an odd number of times.
                if (ring[corner, 0] > x) != (ring[corner + 1, 0] > x) and from_y < from_x * along_y / along_x:
                    inside = not inside
                share = (from_x * along_x + from_y * along_y) / max(along_x**2 + along_y**2, 1e-300)
                share = min(max(share, 0.0), 1.0)
                square = (from_x - share * along_x) ** 2 + (from_y - share * along_y) ** 2
                if square < least:
                    least = square
                    nearest_block = block
        distances[row] = -math.sqrt(least) if inside else math.sqrt(least)
    return distances
