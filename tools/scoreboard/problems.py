"""What the solver and the models are all given."""

import math
from dataclasses import dataclass

import numpy as np

from gns_kan.data.trajectory import INITIAL_FRAMES, KINEMATIC
from gns_kan.model.calibration import Calibration
from gns_kan.mpm.settings import Material
from gns_kan.scene.shapes import JITTER


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One body of one material in a box, with the second axis up. Units are SI."""

    history: np.ndarray
    """[INITIAL_FRAMES, particles, dim], oldest first, in float32 as generated datasets are."""
    bounds: np.ndarray
    """[dim, 2]."""
    material: Material
    particle_type: int
    spacing: float
    dt: float

    @property
    def count(self) -> int:
        return self.history.shape[1]

    @property
    def dim(self) -> int:
        return self.history.shape[2]

    @property
    def cell(self) -> float:
        """Of the solver's grid, as in generated datasets."""
        return 2 * self.spacing

    @property
    def velocities(self) -> np.ndarray:
        """[particles, dim] at the last frame, to second order."""
        third, second, last = self.history[-3:].astype(np.float64)
        return (3 * last - 4 * second + third) / (2 * self.dt)

    def particles(self, features: int) -> tuple[np.ndarray, np.ndarray]:
        """The types [particles] and the material [particles, features] for a model."""
        friction = math.tan(math.radians(self.material.friction_angle))
        return np.full(self.count, self.particle_type), np.full((self.count, features), friction, np.float32)


def standing_column(calibration: Calibration, particles: int) -> Problem:
    """About so many particles of a model's material at 2 MPa: twice as tall as wide, in a corner of a box."""
    metadata = calibration.metadata
    dim = metadata.dim
    width = max(2, round((particles / 2) ** (1 / dim)))
    counts = np.array([width, max(2, round(particles / width ** (dim - 1))), width][:dim])
    lattice = np.indices(counts).reshape(dim, -1).T
    points = (lattice + 0.5 + np.random.default_rng(0).uniform(-JITTER, JITTER, lattice.shape)) * metadata.spacing
    return Problem(
        history=np.stack([points.astype(np.float32)] * INITIAL_FRAMES),
        bounds=np.array([[0, 6 * width * metadata.spacing]] * dim),
        material=Material(**(metadata.solver or {}) | {"youngs_modulus": 2e6}),
        particle_type=next(kind for kind in calibration.particle_types if kind != KINEMATIC),
        spacing=metadata.spacing,
        dt=metadata.dt,
    )
