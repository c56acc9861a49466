"""Cohesionless Drucker-Prager material (Klar et al. 2016). With no friction it is a weakly compressible liquid.

Elasticity is linear in the Hencky strain. The cone is widened or narrowed to meet Mohr-Coulomb, so the friction
angle is the true one. Volume gained in tension is remembered, and is lost again before pressure returns.
"""

import math
from typing import Any

from numba import njit

from gns_kan.mpm.settings import Material


def moduli(material: Material, dim: int) -> tuple[float, float]:
    """The shear and bulk modulus over density."""
    shear = material.youngs_modulus / (2 * (1 + material.poisson_ratio)) / material.density
    lame = 2 * shear * material.poisson_ratio / (1 - 2 * material.poisson_ratio)
    return shear, lame + 2 * shear / dim


def wave_speed(material: Material, dim: int) -> float:
    shear, bulk = moduli(material, dim)
    return math.sqrt(bulk + 2 * shear * (1 - 1 / dim))


@njit(inline="always")
def update(stretch: Any, gained: Any, gradient: Any, p: int, material: Any, dt: float, work: Any, dim: int) -> None:
    """Deform particle `p`, return it to the cone, and leave its Kirchhoff stress over density in `work[0]`.

    `stretch` is the elastic left Cauchy-Green tensor, and `gained` the logarithm of the volume gained.
    `material` holds the two moduli, and the sine of each particle's friction angle.
    """
    shear = material[0]
    bulk = material[1]
    slope = material[2][p]
    for i in range(dim):
        for j in range(dim):
            total = stretch[p, i, j]
            for k in range(dim):
                total += dt * gradient[p, i, k] * stretch[p, k, j]
            work[0, i, j] = total
    for i in range(dim):
        for j in range(dim):
            total = work[0, i, j]
            for k in range(dim):
                total += dt * work[0, i, k] * gradient[p, j, k]
            work[1, i, j] = total
            work[2, i, j] = i == j
    _diagonalise(work, dim)

    mean = 0.0
    major = -math.inf
    minor = math.inf
    for k in range(dim):
        work[1, k, k] = math.log(work[1, k, k]) / 2
        mean = mean + work[1, k, k] / dim
        major = max(major, work[1, k, k])
        minor = min(minor, work[1, k, k])
    volume = dim * mean + gained[p]
    gained[p] = max(volume, 0.0)
    volume = min(volume, 0.0)  # grains apart carry nothing
    pressure = -bulk * volume
    trial = shear * (major - minor + slope * (major + minor - 2 * mean))
    kept = slope * pressure / trial if trial > slope * pressure else 1.0

    for i in range(dim):
        for j in range(dim):
            work[0, i, j] = stretch[p, i, j] = 0.0
    for k in range(dim):
        deviator = kept * (work[1, k, k] - mean)
        stress = 2 * shear * deviator - pressure
        stretched = math.exp(2 * (deviator + volume / dim))
        for i in range(dim):
            for j in range(dim):
                work[0, i, j] += stress * work[2, i, k] * work[2, j, k]
                stretch[p, i, j] += stretched * work[2, i, k] * work[2, j, k]


@njit(inline="always")
def _diagonalise(work: Any, dim: int) -> None:
    """Jacobi rotations turn `work[1]` diagonal, and the columns of `work[2]` into its eigenvectors."""
    for _ in range(1 if dim == 2 else 4):
        for a in range(dim - 1):
            for b in range(a + 1, dim):
                off = work[1, a, b]
                half = (work[1, b, b] - work[1, a, a]) / 2
                if abs(off) > 1e-12:
                    tan = off / (half + math.copysign(math.sqrt(half * half + off * off), half))
                    cos = 1 / math.sqrt(1 + tan * tan)
                    for matrix in range(1, 3):
                        for k in range(dim):
                            u = work[matrix, k, a]
                            v = work[matrix, k, b]
                            work[matrix, k, a] = cos * (u - tan * v)
                            work[matrix, k, b] = cos * (v + tan * u)
                    for k in range(dim):
                        u = work[1, a, k]
                        v = work[1, b, k]
                        work[1, a, k] = cos * (u - tan * v)
                        work[1, b, k] = cos * (v + tan * u)
