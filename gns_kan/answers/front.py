"""The front of a flow, and how far it travels."""

from typing import NamedTuple

import numpy as np

from gns_kan.evaluation.diagnostics import STRAYS

DIRECTED = 0.5
"""A flow has a direction of its own if its mean displacement is at least this share of its particles' mean one."""


class Front(NamedTuple):
    """The place, along a level direction, that 99 % of the particles lie behind."""

    direction: np.ndarray
    """[dim], of length 1."""
    first: float
    last: float

    @property
    def travel(self) -> float:
        return self.last - self.first


def front_along(points: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """[..., particles, dim] -> [...]. Particles that are absent are NaN."""
    along = points @ direction
    return (np.nanquantile if np.isnan(along).any() else np.quantile)(along, 1 - STRAYS, axis=-1)


def find_front(first: np.ndarray, last: np.ndarray, up: int, direction: np.ndarray | None = None) -> Front:
    """From two frames [particles, dim]. By default it goes as the material does; if that spreads all round, along the
    axis on which it gets furthest."""
    level = np.arange(first.shape[1]) != up
    if direction is None:
        moves = np.nan_to_num(last - first) * level
        mean = moves.mean(axis=0)
        if np.linalg.norm(mean) > DIRECTED * np.linalg.norm(moves, axis=1).mean():
            direction = mean / np.linalg.norm(mean)
        else:
            axes = [sign * axis for axis in np.eye(len(level))[level] for sign in (1, -1)]
            direction = max(axes, key=lambda axis: float(front_along(last, axis) - front_along(first, axis)))
    return Front(direction, float(front_along(first, direction)), float(front_along(last, direction)))
