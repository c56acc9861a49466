"""Plane stress in a unit plate with a central hole, clamped on the left and pulled in x on the right."""

import numpy as np
from scipy.sparse.linalg import splu
from skfem import Basis, ElementQuad1, ElementVector, LinearForm, MeshQuad
from skfem.models.elasticity import linear_elasticity

from deeponet.problems.fields import hat_functions, squared_exponential
from deeponet.problems.problem import Problem

YOUNGS_MODULUS = 3e7
POISSONS_RATIO = 0.3
HOLE_RADIUS = 0.25
SENSORS = 101


def draw(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    return [1e3 * squared_exponential(rng, count, SENSORS, 0.12) ** 2]


def plate_mesh(cells: int, rings: int) -> MeshQuad:
    """Rings of nodes from the hole to the outer edge, which has `cells` to a side."""
    edge = np.outer(1j ** np.arange(4), 0.5 + 1j * (np.arange(cells) / cells - 0.5)).ravel()
    nodes = np.linspace(HOLE_RADIUS * edge / abs(edge), edge, rings) + (0.5 + 0.5j)
    here = np.arange(nodes.size).reshape(nodes.shape)
    ahead = np.roll(here, -1, axis=1)
    corners = np.stack([here[:-1], here[1:], ahead[1:], ahead[:-1]]).reshape(4, -1)
    return MeshQuad(np.stack([nodes.real.ravel(), nodes.imag.ravel()]), corners)


class Solver:
    """Bilinear finite elements. The traction is linear between its sensors."""

    def __init__(self, cells: int = 25, rings: int = 10) -> None:
        basis = Basis(plate_mesh(cells, rings), ElementVector(ElementQuad1()))
        self.basis = basis
        self.free = basis.complement_dofs(basis.get_dofs(lambda x: np.isclose(x[0], 0)))
        shear = YOUNGS_MODULUS / (2 + 2 * POISSONS_RATIO)
        stiffness = linear_elasticity(2 * shear * POISSONS_RATIO / (1 - POISSONS_RATIO), shear).assemble(basis)
        self.factors = splu(stiffness[self.free][:, self.free].tocsc())

        right = basis.boundary(basis.mesh.facets_satisfying(lambda x: np.isclose(x[0], 1)), intorder=99)
        hats = np.moveaxis(hat_functions(np.asarray(right.global_coordinates())[1], SENSORS), -1, 0)
        pull = LinearForm(lambda v, w: w.traction * v[0])
        self.responses = self.displacements(np.stack([pull.assemble(right, traction=hat) for hat in hats]))

    def displacements(self, forces: np.ndarray) -> np.ndarray:
        """[samples, degrees of freedom] -> [samples, nodes, 2]."""
        u = np.zeros_like(forces)
        u[:, self.free] = self.factors.solve(forces[:, self.free].T).T
        return u[:, self.basis.nodal_dofs.T]

    def __call__(self, traction: np.ndarray) -> np.ndarray:
        """[samples, sensors] -> [samples, nodes, 2]."""
        return np.tensordot(traction, self.responses, 1)


def problem() -> Problem:
    solver = Solver()
    return Problem(points=solver.basis.mesh.p.T, draw=draw, solve=solver, load=0)
