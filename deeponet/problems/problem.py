"""What a built-in problem provides."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Problem:
    points: np.ndarray
    """[points, dim], where the solution is given."""
    draw: Callable[[np.random.Generator, int], list[np.ndarray]]
    """Takes a generator and a count, and gives that many random samples of each input, as [samples, sensors]."""
    solve: Callable[..., np.ndarray]
    """The input functions -> [samples, points, fields]."""
    load: int | None = None
    """Which input is the load, if one is."""


def grid_points(*axes: np.ndarray) -> np.ndarray:
    """[points, dim], with the last axis running fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
