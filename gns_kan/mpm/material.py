"""An elastic, perfectly plastic soil with the Mohr-Coulomb strength. With no strength it is a liquid.

The elastic strain is small, and turns with the material (the Jaumann rate). Plastic flow keeps the volume, and goes
along the deviatoric stress, as in Drucker-Prager. The mean tension is at most the cohesion. Volume gained past that
is remembered, and is lost again before pressure returns.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from gns_kan.mpm.settings import Material
from gns_kan.runtime.simd import copysign, load, maximum, minimum, sqrt, store

LANES = 8
"""Particles are updated so many at a time. They are held as [tiles, ROWS, LANES]."""
POSITION, VELOCITY, GRADIENT, STRAIN, STRESS, STRESS_SUM = 0, 3, 6, 15, 21, 27
GAINED, MASS, SINE, STRENGTH, TENSILE_STRAIN = 33, 34, 35, 36, 37
ROWS = 38
"""A symmetric tensor has the rows xx, yy, zz, xy, yz, xz. Stresses are over the density, and positive in tension.
`STRENGTH` is the cohesion times the cosine of the friction angle, of which `SINE` is the sine."""

_ROOTS = np.linspace(0, 1, 200)
MIDDLE_ROOT = tuple(np.polyfit(_ROOTS, np.sin(np.arcsin(1 - _ROOTS**2) / 3), 9).tolist())
"""sin(asin(r) / 3) as a polynomial in sqrt(1 - r), to 1e-9."""


def moduli(material: Material, dim: int) -> tuple[float, float]:
    """The shear and bulk modulus over density."""
    shear = material.youngs_modulus / (2 * (1 + material.poisson_ratio)) / material.density
    lame = 2 * shear * material.poisson_ratio / (1 - 2 * material.poisson_ratio)
    return shear, lame + 2 * shear / dim


def wave_speed(material: Material, dim: int) -> float:
    shear, bulk = moduli(material, dim)
    return math.sqrt(bulk + 2 * shear * (1 - 1 / dim))


@njit(inline="always")
def read(tile: Any, row: int) -> Any:
    return load(tile, row * LANES, LANES)


@njit(inline="always")
def write(tile: Any, row: int, values: Any) -> None:
    store(tile, row * LANES, values)


@njit(inline="always")
def _tensor(tile: Any, row: int, dim: int) -> Any:
    """The six components. In 2D, those with z are 0."""
    xx = read(tile, row)
    if dim == 2:
        return xx, read(tile, row + 1), xx * 0, read(tile, row + 3), xx * 0, xx * 0
    return xx, read(tile, row + 1), read(tile, row + 2), read(tile, row + 3), read(tile, row + 4), read(tile, row + 5)


@njit(inline="always")
def _strained(tile: Any, dt: float, dim: int) -> Any:
    """The elastic strain after `dt` at the velocity gradient, were none of that plastic."""
    xx, yy, zz, xy, yz, xz = _tensor(tile, STRAIN, dim)
    x_by_y = read(tile, GRADIENT + 1) * (dt / 2)
    y_by_x = read(tile, GRADIENT + 3) * (dt / 2)
    spin_xy = x_by_y - y_by_x
    new_xx = xx + dt * read(tile, GRADIENT) + 2 * spin_xy * xy
    new_yy = yy + dt * read(tile, GRADIENT + 4) - 2 * spin_xy * xy
    new_xy = xy + x_by_y + y_by_x + spin_xy * (yy - xx)
    if dim == 2:
        return new_xx, new_yy, zz, new_xy, yz, xz
    y_by_z = read(tile, GRADIENT + 5) * (dt / 2)
    z_by_y = read(tile, GRADIENT + 7) * (dt / 2)
    x_by_z = read(tile, GRADIENT + 2) * (dt / 2)
    z_by_x = read(tile, GRADIENT + 6) * (dt / 2)
    spin_yz = y_by_z - z_by_y
    spin_xz = x_by_z - z_by_x
    return (
        new_xx + 2 * spin_xz * xz,
        new_yy + 2 * spin_yz * yz,
        zz + dt * read(tile, GRADIENT + 8) - 2 * (spin_xz * xz + spin_yz * yz),
        new_xy + spin_xz * yz + spin_yz * xz,
        yz + y_by_z + z_by_y + spin_yz * (zz - yy) - spin_xy * xz - spin_xz * xy,
        xz + x_by_z + z_by_x + spin_xz * (zz - xx) + spin_xy * yz - spin_yz * xy,
    )


@njit(inline="always")
def _mohr_circle(deviator: Any, dim: int) -> Any:
    """The difference and the sum of the largest and the smallest eigenvalue."""
    xx, yy, zz, xy, yz, xz = deviator
    if dim == 2:
        return 2 * sqrt(xx * xx + xy * xy), zz
    second = 0.5 * (xx * xx + yy * yy + zz * zz) + xy * xy + yz * yz + xz * xz + 1e-60
    third = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    size = sqrt(second * (4 / 3))
    lode = 3 * third / (second * size)  # the sine of three times the Lode angle
    root = sqrt(maximum(1 - copysign(lode, 1.0), 0.0))
    share = root * 0
    for coefficient in MIDDLE_ROOT:
        share = share * root + coefficient
    outer = copysign(share * size, lode)  # less the middle eigenvalue, as the three add up to 0
    return sqrt(4 * second - 3 * outer * outer), outer


@njit(inline="always")
def update(tile: Any, shear: float, bulk: float, dt: float, dim: int) -> None:
    """Deform a tile's particles, return them to the yield surface, and set their stress."""
    xx, yy, zz, xy, yz, xz = _strained(tile, dt, dim)
    volume = xx + yy + zz
    mean = volume * (1 / dim)
    deviator = xx - mean, yy - mean, zz - mean if dim == 3 else zz, xy, yz, xz

    gained = read(tile, GAINED)
    elastic = minimum(volume, read(tile, TENSILE_STRAIN))
    elastic = maximum(elastic, minimum(volume + gained, 0.0))  # grains apart carry no pressure
    write(tile, GAINED, gained + volume - elastic)
    tension = bulk * elastic

    sine = read(tile, SINE)
    difference, outer = _mohr_circle(deviator, dim)
    strength = maximum(read(tile, STRENGTH) - sine * tension, 0.0)
    kept = minimum(strength / (shear * (difference + sine * outer) + 1e-100), 1.0)
    for row in range(6):
        if dim == 3 or row in (0, 1, 3):
            strain = kept * deviator[row]
            stress = (2 * shear) * strain
            if row < 3:
                strain = strain + elastic * (1 / dim)
                stress = stress + tension
            write(tile, STRAIN + row, strain)
            write(tile, STRESS + row, stress)
            write(tile, STRESS_SUM + row, read(tile, STRESS_SUM + row) + stress)
