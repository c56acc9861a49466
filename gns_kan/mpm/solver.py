"""Explicit 2D MLS-MPM (Hu et al. 2018) with cohesionless Drucker-Prager sand (Klar et al. 2016).

Elasticity is linear in the Hencky strain. The cone is the Mohr-Coulomb one of the plane, so the friction angle
is the true one. Volume gained in tension is remembered, and is lost again before pressure returns.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from gns_kan.mpm.settings import Sand

MARGIN = 3  # grid nodes behind each wall
COURANT = 0.4


def simulate(
    positions: np.ndarray,
    velocities: np.ndarray,
    sand: Sand,
    *,
    box_size: float,
    cells: int,
    frames: int,
    dt: float,
    gravity: tuple[float, float],
) -> np.ndarray:
    """Positions [frames, particles, 2] in the box [0, box_size]^2, for particles of equal volume."""
    shear = sand.youngs_modulus / (2 * (1 + sand.poisson_ratio))
    lame = 2 * shear * sand.poisson_ratio / (1 - 2 * sand.poisson_ratio)
    material = shear / sand.density, lame / sand.density, math.sin(math.radians(sand.friction_angle))
    spacing = box_size / cells
    fastest = np.abs(velocities).max() + math.sqrt(2 * math.hypot(*gravity) * box_size)
    substeps = math.ceil(dt * (math.sqrt((lame + 2 * shear) / sand.density) + fastest) / (COURANT * spacing))

    x, v = np.array(positions, dtype=np.float64), np.array(velocities, dtype=np.float64)
    gradient = np.zeros((len(x), 2, 2))
    strain = np.tile([1.0, 0.0, 1.0, 0.0], (len(x), 1))
    grid = np.empty((cells + 1 + 2 * MARGIN, cells + 1 + 2 * MARGIN, 3))
    pull = float(gravity[0]), float(gravity[1])
    trajectory = np.empty((frames, *x.shape))
    trajectory[0] = x
    for frame in range(1, frames):
        _advance(
            x, v, gradient, strain, grid, material, float(sand.wall_friction), pull, spacing, dt / substeps, substeps
        )
        trajectory[frame] = x
    return trajectory


@njit(cache=True, nogil=True)
def _advance(
    x: Any, v: Any, gradient: Any, strain: Any, grid: Any,
    material: Any, friction: float, gravity: Any, spacing: float, dt: float, substeps: int,
) -> None:  # fmt: skip
    """Particles have unit mass. A grid node holds momentum (later velocity) and mass."""
    inertia = 4 / spacing**2
    for _ in range(substeps):
        grid[:] = 0
        for p in range(len(x)):
            c = gradient[p]
            xx, xy, yy = _stress(strain[p], c, material, dt)
            k = dt * inertia
            axx, axy, ayx, ayy = c[0, 0] - k * xx, c[0, 1] - k * xy, c[1, 0] - k * xy, c[1, 1] - k * yy
            i, fx, wx = _stencil(x[p, 0] / spacing, len(grid))
            j, fy, wy = _stencil(x[p, 1] / spacing, len(grid))
            for a in range(3):
                for b in range(3):
                    weight, dx, dy = wx[a] * wy[b], (a - fx) * spacing, (b - fy) * spacing
                    grid[i + a, j + b, 0] += weight * (v[p, 0] + axx * dx + axy * dy)
                    grid[i + a, j + b, 1] += weight * (v[p, 1] + ayx * dx + ayy * dy)
                    grid[i + a, j + b, 2] += weight
        _update_grid(grid, friction, gravity, dt)
        for p in range(len(x)):
            i, fx, wx = _stencil(x[p, 0] / spacing, len(grid))
            j, fy, wy = _stencil(x[p, 1] / spacing, len(grid))
            for axis in range(2):
                mean = along_x = along_y = 0.0
                for a in range(3):
                    for b in range(3):
                        share = wx[a] * wy[b] * grid[i + a, j + b, axis]
                        mean, along_x, along_y = (mean + share, along_x + share * (a - fx), along_y + share * (b - fy))
                v[p, axis] = mean
                gradient[p, axis, 0], gradient[p, axis, 1] = (along_x * spacing * inertia, along_y * spacing * inertia)
                x[p, axis] += dt * mean


@njit(inline="always")
def _stencil(position: float, nodes: int) -> Any:
    """The first of three nodes, the position from it in cells, and the quadratic B-spline weights."""
    first = min(max(int(position + MARGIN - 0.5), 0), nodes - 3)
    f = position + MARGIN - first
    return first, f, (0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2)


@njit
def _stress(strain: Any, gradient: Any, material: Any, dt: float) -> Any:
    """Deform a particle, return it to the cone, and give its Kirchhoff stress over density (xx, xy, yy).

    `strain` holds the elastic left Cauchy-Green tensor (xx, xy, yy) and the logarithm of the volume gained.
    """
    shear, lame, sin_friction = material
    a, b, c, d = 1 + dt * gradient[0, 0], dt * gradient[0, 1], dt * gradient[1, 0], 1 + dt * gradient[1, 1]
    xx = a * a * strain[0] + 2 * a * b * strain[1] + b * b * strain[2]
    xy = a * c * strain[0] + (a * d + b * c) * strain[1] + b * d * strain[2]
    yy = c * c * strain[0] + 2 * c * d * strain[1] + d * d * strain[2]
    centre, radius = (xx + yy) / 2, math.sqrt(((xx - yy) / 2) ** 2 + xy**2)
    major, minor = math.log(centre + radius) / 2, math.log(centre - radius) / 2
    volume = major + minor + strain[3]
    if volume >= 0:  # grains apart carry nothing
        strain[0], strain[1], strain[2], strain[3] = 1.0, 0.0, 1.0, volume
        return 0.0, 0.0, 0.0
    pressure = -(lame + shear) * volume
    deviator = min(shear * (major - minor), sin_friction * pressure)  # the radius of Mohr's circle
    cos, sin = ((xx - yy) / 2 / radius, xy / radius) if radius > 0 else (1.0, 0.0)
    centre, radius = (math.exp(volume) * math.cosh(deviator / shear), math.exp(volume) * math.sinh(deviator / shear))
    strain[0], strain[1], strain[2], strain[3] = (centre + radius * cos, radius * sin, centre - radius * cos, 0.0)
    return deviator * cos - pressure, deviator * sin, -deviator * cos - pressure


@njit
def _update_grid(grid: Any, friction: float, gravity: Any, dt: float) -> None:
    """From momentum to velocity, with gravity, and walls that have Coulomb friction and let go."""
    last = len(grid) - 1 - MARGIN
    for i in range(len(grid)):
        for j in range(len(grid)):
            if grid[i, j, 2] > 0:
                vx, vy = (
                    grid[i, j, 0] / grid[i, j, 2] + dt * gravity[0],
                    grid[i, j, 1] / grid[i, j, 2] + dt * gravity[1],
                )
                if (j <= MARGIN and vy < 0) or (j >= last and vy > 0):
                    vx, vy = math.copysign(max(abs(vx) - friction * abs(vy), 0.0), vx), 0.0
                if (i <= MARGIN and vx < 0) or (i >= last and vx > 0):
                    vx, vy = 0.0, math.copysign(max(abs(vy) - friction * abs(vx), 0.0), vy)
                grid[i, j, 0], grid[i, j, 1] = vx, vy
