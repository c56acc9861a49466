"""Cubic splines on the unit box, in a basis that is orthonormal and ordered from smooth to rough."""

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline, NdBSpline
from scipy.linalg import eigh

DEGREE = 3
SPLINES_PER_AXIS = {1: 256, 2: 64, 3: 20}
"""For each number of coordinates that a space can have."""


class SplineSpace:
    """A function has `size` weights. B-splines, which are sparse, evaluate it."""

    def __init__(self, dim: int) -> None:
        count = SPLINES_PER_AXIS[dim]
        self.dim = dim
        self.size = count**dim
        self.knots = np.arange(-DEGREE, count + 1) / (count - DEGREE)
        values = BSpline.design_matrix(np.linspace(0, 1, 8 * count), self.knots, DEGREE).toarray()
        differences = np.diff(np.eye(count), DEGREE, axis=0)
        _, self.rotation = eigh(differences.T @ differences, values.T @ values / len(values))
        """[B-splines, weights] along one axis."""
        orders = np.indices((count,) * dim).reshape(dim, -1)
        self.wavenumbers = np.linalg.norm(orders, axis=0)
        """[size]: about how many half waves each weight's function has."""

    def design(self, points: np.ndarray) -> sparse.csr_array:
        """[points, size]: the values of the B-splines at `points` [points, dim]."""
        matrix = NdBSpline.design_matrix(np.ascontiguousarray(points), (self.knots,) * self.dim, DEGREE)
        matrix.resize(len(points), self.size)  # SciPy leaves out the last columns if they are empty
        return matrix

    def to_b_splines(self, weights: np.ndarray) -> np.ndarray:
        """[size, functions] -> the same functions' weights on the B-splines."""
        return self._along_axes(self.rotation, weights)

    def from_b_splines(self, gradient: np.ndarray) -> np.ndarray:
        """The transpose of `to_b_splines`."""
        return self._along_axes(self.rotation.T, gradient)

    def _along_axes(self, matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
        result = columns
        for axis in range(self.dim):
            result = matrix @ result.reshape(len(matrix) ** axis, len(matrix), -1)
        return result.reshape(columns.shape)
