"""The monitor's one pass over a rollout's frames, in Numba.

It only counts and sums, as such a loop vectorises even where absent particles are NaN.
"""

from typing import Any

import numpy as np
from numba import njit

from gns_kan.graph.periodic import nearest_image


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def frame_totals(
    last: Any, frames: Any, weights: Any, escaped: Any, limits: Any, clear: Any, fastest: float, up: Any, periods: Any
) -> Any:
    """[frames, 6]: the fields of `monitor.FrameTotals` for `frames` [frames, particles, dim], which follow `last`.

    Args:
        weights: [particles], each one's share of the moving mass, and -1 if it is kinematic.
        escaped: [particles], set here for each one that reaches its `limits`.
        limits, clear: a lower and an upper bound for each axis. Like `up` and `periods` they are tuples, so that
            the number of axes is known to the compiler.
        fastest: the squared speed above which a particle is too fast.
        periods: None if no axis is periodic.
    """
    dim = len(up)
    totals = np.empty((len(frames), 6))
    before = last.reshape(-1)
    for number in range(len(frames)):
        now = frames[number].reshape(-1)
        outside = 0
        near_wall = 0
        too_fast = 0
        driven = 0
        total_square = 0.0
        total_height = 0.0
        for particle in range(len(weights)):
            square = 0.0
            height = 0.0
            is_outside = False
            is_near_wall = False
            has_moved = False
            for axis in range(dim):
                index = np.uint64(dim * particle + axis)
                position = np.float64(now[index])
                offset = position - np.float64(before[index])
                has_moved |= offset != 0
                if periods is not None:
                    offset = nearest_image(offset, periods[axis])
                square += offset * offset
                height += position * up[axis]
                is_outside |= (position <= limits[axis][0]) | (position >= limits[axis][1])
                is_near_wall |= (position < clear[axis][0]) | (position > clear[axis][1])
            moving = weights[particle] >= 0
            weight = max(weights[particle], 0.0)
            escaped[particle] |= moving & is_outside
            outside += moving & is_outside
            near_wall += moving & is_near_wall
            too_fast += moving & (square > fastest)
            driven += has_moved & (not moving)
            total_square += weight * square
            total_height += weight * height
        totals[number, 0] = outside
        totals[number, 1] = near_wall
        totals[number, 2] = too_fast
        totals[number, 3] = driven
        totals[number, 4] = total_square
        totals[number, 5] = total_height
        before = now
    return totals
