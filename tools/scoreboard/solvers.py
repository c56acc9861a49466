"""Our solver on a problem: as it is, or made cheaper by a coarser grid or a softer material."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from problems import Problem
from scipy.interpolate import CubicSpline
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from gns_kan.mpm.scenes import gravity
from gns_kan.mpm.solver import Particles, simulate

CHEAP_STRIDE = 4
"""A cheapened solver stops only at every fourth frame, so its time step need not divide one."""
RIDGE = 1e-3


@dataclass(frozen=True)
class Cheapening:
    resolution: float = 1.0
    """The share of the cells, and of the particles, that is kept along each axis."""
    stiffness: float = 1.0
    """The share of Young's modulus that is kept."""

    def __str__(self) -> str:
        changes = [f"{name} x {share:.3g}" for name, share in vars(self).items() if share != 1]
        return ", ".join(["Our solver", *changes])


def solution(problem: Problem) -> Iterator[np.ndarray]:
    """The positions [particles, dim] from the problem's last frame on, without end."""
    return _solution(problem, problem.history[-1], problem.velocities)


def _solution(problem: Problem, positions: np.ndarray, velocities: np.ndarray) -> Iterator[np.ndarray]:
    box = {"bounds": problem.bounds, "cell": problem.cell, "dt": problem.dt, "gravity": gravity(problem.dim)}
    return (frame["positions"] for frame in simulate(Particles(positions, velocities), problem.material, **box))


class CheapSolver:
    """`solve` is the solver's own work. `frames_of` turns its result into the problem's particles and frames."""

    def __init__(self, problem: Problem, cheapening: Cheapening, frames: int) -> None:
        self.problem = problem
        self.frames = frames
        self.stride = 1 if cheapening == Cheapening() else CHEAP_STRIDE
        width = np.ptp(problem.bounds[0])
        cells = max(2, round(width / problem.cell * cheapening.resolution))  # whole, so that the walls stay
        material = replace(problem.material, youngs_modulus=problem.material.youngs_modulus * cheapening.stiffness)
        self.cheapened = replace(problem, material=material, spacing=width / cells / 2, dt=problem.dt * self.stride)
        self.positions = problem.history[-1].astype(np.float64)
        self.velocities = problem.velocities
        self.to_fine = None
        if cheapening.resolution < 1:
            fine = problem.history[0].astype(np.float64)
            coarse = coarse_lattice(fine, problem.spacing, self.cheapened.spacing)
            to_coarse = interpolation(fine, coarse, problem.spacing)
            self.to_fine = interpolation(coarse, fine, self.cheapened.spacing)
            self.positions = coarse + to_coarse @ (self.positions - fine)
            self.velocities = to_coarse @ self.velocities

    def solve(self) -> list[np.ndarray]:
        stops = math.ceil(self.frames / self.stride)
        return list(islice(_solution(self.cheapened, self.positions, self.velocities), stops + 1))

    def frames_of(self, solved: list[np.ndarray], first: int = 1) -> np.ndarray:
        """[frames, particles, dim], from frame `first` on. Displacements are interpolated in the starting lattice."""
        spline = CubicSpline(np.arange(len(solved)) * self.stride, np.stack(solved) - self.positions)
        displacements = spline(np.arange(first, self.frames + 1))
        if self.to_fine is None:
            return self.problem.history[-1] + displacements
        positions = self.problem.history[-1] + np.stack([self.to_fine @ frame for frame in displacements])
        return positions.clip(*self.problem.bounds.T)


def coarse_lattice(points: np.ndarray, spacing: float, coarse_spacing: float) -> np.ndarray:
    """[coarse particles, dim], which fill the same body as the jittered lattice `points` [particles, dim]."""
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    size = np.round(np.ptp(points, axis=0) / spacing + 0.6) * spacing  # the jitter adds up to 0.4 spacings
    counts = np.maximum(2, np.round(size / coarse_spacing)).astype(int)
    lattice = centre + ((np.indices(counts).reshape(len(counts), -1).T + 0.5) / counts - 0.5) * size
    return lattice[KDTree(points).query(lattice, p=np.inf)[0] < 0.75 * spacing]


def interpolation(sources: np.ndarray, targets: np.ndarray, spacing: float) -> csr_array:
    """[targets, sources]: moving least squares, which fits a linear field to the sources around each target."""
    count, dim = targets.shape
    neighbours = min(3**dim, len(sources))
    distances, nearest = KDTree(sources).query(targets, range(1, neighbours + 1))
    weights = np.exp(-2 * (distances**2 - distances[:, :1] ** 2) / spacing**2)
    weights /= weights.sum(axis=1, keepdims=True)
    offsets = (sources[nearest] - targets[:, None]) / spacing
    basis = np.concatenate([np.ones((count, neighbours, 1)), offsets], axis=2)
    weighted = basis * weights[..., None]
    moments = weighted.swapaxes(1, 2) @ basis + np.diag([0] + [RIDGE] * dim)
    shares = weighted @ np.linalg.inv(moments)[:, :, :1]
    starts = np.arange(count + 1) * neighbours
    return csr_array((shares.ravel(), nearest.ravel(), starts), shape=(count, len(sources)))
