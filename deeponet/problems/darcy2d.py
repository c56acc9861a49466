"""`-div(k grad u) = f` on the unit square less its upper right quarter, with u = 0 on the boundary."""

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from skfem import Basis, ElementTriP1, MeshTri
from skfem.models import laplace, mass

from deeponet.problems.fields import hat_functions, squared_exponential
from deeponet.problems.problem import Problem, grid_points

SENSORS = 31


def _cut_out(x: np.ndarray) -> np.ndarray:
    return np.minimum(*x) > 0.5 + 1e-9


def draw(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """k and f on the grid, with y running fastest."""
    inside = ~_cut_out(grid_points(*[np.linspace(0, 1, SENSORS)] * 2).T)
    k = squared_exponential(rng, count, SENSORS, 0.1, dim=2)
    f = squared_exponential(rng, count, SENSORS, 0.1, dim=2)
    return [(1 + 0.3 * k).clip(0.3) * inside, f * inside]


class Solver:
    """P1 finite elements on `cells` squares to a side. k is taken at each triangle's centre, and f at the nodes."""

    def __init__(self, cells: int = 24, sensors: int = SENSORS) -> None:
        square = MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2)
        mesh = square.remove_elements(square.elements_satisfying(_cut_out))
        basis = Basis(mesh, ElementTriP1())
        self.points = mesh.p.T
        self.free = mesh.interior_nodes()
        self.to_loads = mass.assemble(basis)[self.free] @ _bilinear(mesh.p, sensors)

        # The stiffness matrix is linear in k, so one sparse product assembles its lower bands.
        entries = laplace.elemental(basis)
        unknown = np.full(len(self.points), -1)
        unknown[self.free] = np.arange(len(self.free))
        row, column = unknown[entries.indices]
        kept = (column >= 0) & (row >= column)
        band_indices = ((row - column) * len(self.free) + column)[kept]
        elements = np.flatnonzero(kept) % mesh.nelements
        shape = ((row - column)[kept].max() + 1) * len(self.free), mesh.nelements
        to_bands = sparse.csr_array((entries.data[kept], (band_indices, elements)), shape)
        self.to_bands = to_bands @ _bilinear(mesh.p[:, mesh.t].mean(axis=1), sensors)

    def __call__(self, permeability: np.ndarray, source: np.ndarray) -> np.ndarray:
        """[samples, sensors^2] each -> [samples, nodes, 1]."""
        u = np.zeros((len(source), len(self.points), 1))
        for index, (k, f) in enumerate(zip(permeability, source, strict=True)):
            bands = (self.to_bands @ k).reshape(-1, len(self.free))
            u[index, self.free, 0] = solveh_banded(bands, self.to_loads @ f, lower=True)
        return u


def _bilinear(x: np.ndarray, sensors: int) -> sparse.csr_array:
    """The matrix that takes values on the grid to values at `x` [2, points]."""
    along_x, along_y = hat_functions(x, sensors)
    ones = sparse.coo_array(np.ones((1, sensors)))
    return sparse.csr_array(sparse.kron(along_x, ones).multiply(sparse.kron(ones, along_y)))


def problem() -> Problem:
    solver = Solver()
    return Problem(points=solver.points, draw=draw, solve=solver, load=1)
