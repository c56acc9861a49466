"""`-((0.2 + u^2) u')' = f` on [0, 1], with u = 0 at both ends."""

import numpy as np
from scipy.linalg import solveh_banded

from deeponet.problems.fields import squared_exponential
from deeponet.problems.problem import Problem

NODES = 50
BASE_PERMEABILITY = 0.2


def draw(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    return [np.sqrt(0.24) * squared_exponential(rng, count, NODES, 0.22)]


def solve(source: np.ndarray) -> np.ndarray:
    """[samples, nodes] -> [samples, nodes, 1], by P1 finite elements with a consistent mass matrix.

    An element's flux is exactly the slope of `w = 0.2 u + u^3 / 3` across it, so the equations are linear in w.
    """
    nodes = source.shape[1]
    loads = (source[:, :-2] + 4 * source[:, 1:-1] + source[:, 2:]) / (6 * (nodes - 1) ** 2)
    w = solveh_banded(np.repeat([[-1.0], [2.0]], nodes - 2, axis=1), loads.T).T
    u = 2 * BASE_PERMEABILITY**0.5 * np.sinh(np.arcsinh(1.5 * w / BASE_PERMEABILITY**1.5) / 3)  # the one real root
    return np.pad(u, [(0, 0), (1, 1)])[:, :, None]


def problem() -> Problem:
    return Problem(points=np.linspace(0, 1, NODES)[:, None], draw=draw, solve=solve, load=0)
