"""The nearest image in a periodic box, for Numba's loops. `graph.radius` has it for torch."""

import numpy as np
from numba import njit


@njit(inline="always")
def nearest_image(offset: float, period: float) -> float:
    """An offset along one axis, taken the short way round unless the period is 0."""
    if period > 0:
        return offset - period * np.rint(offset / period)
    return offset
