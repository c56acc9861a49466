"""Explicit MLS-MPM (Hu et al. 2018) in 2D and 3D, with quadratic B-splines."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit

from gns_kan.mpm.material import constants, update, wave_speed
from gns_kan.mpm.obstacles import Bar
from gns_kan.mpm.settings import Material

MARGIN = 3  # grid nodes behind each wall
COURANT = 0.4


def simulate(
    positions: np.ndarray,
    velocities: np.ndarray,
    material: Material,
    *,
    box_size: float,
    cells: int,
    frames: int,
    dt: float,
    gravity: Sequence[float],
    obstacles: Sequence[Bar] = (),
) -> np.ndarray:
    """Positions [frames, particles, dim] in the box [0, box_size]^dim, for particles of equal volume."""
    x, v = np.array(positions, dtype=np.float64), np.array(velocities, dtype=np.float64)
    (count, dim), spacing, side = x.shape, box_size / cells, cells + 1 + 2 * MARGIN
    fastest = np.abs(v).max() + math.sqrt(2 * math.hypot(*gravity) * box_size)
    substeps = math.ceil(dt * (wave_speed(material, dim) + fastest) / (COURANT * spacing))

    particles = x, v, np.zeros((count, dim, dim)), np.tile(np.eye(dim), (count, 1, 1)), np.zeros(count)
    grid = np.empty((side**dim, dim + 1))
    contacts = *_contacts(cells, dim, spacing, obstacles), float(material.wall_friction)
    pull = tuple(map(float, gravity))
    trajectory = np.empty((frames, count, dim))
    trajectory[0] = x
    for frame in range(1, frames):
        _advance(particles, grid, side, contacts, constants(material, dim), pull, spacing, dt / substeps, substeps)
        for bar in obstacles:  # loose grains carry no pressure, and would seep in
            x[:] = bar.expel(x, spacing / 4)
        trajectory[frame] = x
    return trajectory


def _contacts(cells: int, dim: int, spacing: float, obstacles: Sequence[Bar]) -> tuple[np.ndarray, np.ndarray]:
    """The grid nodes in an obstacle or a wall, once for each, and the outward normals there."""
    points = np.indices([cells + 1 + 2 * MARGIN] * dim).reshape(dim, -1).T - MARGIN
    nodes, normals = [], []
    for bar in obstacles:
        offsets = bar.offsets(points * spacing)
        distance = np.linalg.norm(offsets, axis=1)
        nodes.append(np.flatnonzero((distance > 0) & (distance < bar.radius)))
        normals.append(offsets[nodes[-1]] / distance[nodes[-1], None])
    for axis in range(dim):
        for sign, inside in ((1, points[:, axis] <= 0), (-1, points[:, axis] >= cells)):
            nodes.append(np.flatnonzero(inside))
            normals.append(np.tile(sign * np.eye(dim)[axis], (len(nodes[-1]), 1)))
    return np.concatenate(nodes), np.concatenate(normals)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _advance(
    particles: Any, grid: Any, side: int, contacts: Any,
    material: Any, gravity: Any, spacing: float, dt: float, substeps: int,
) -> None:  # fmt: skip
    """Particles have unit mass. A grid node holds momentum (later velocity) and mass."""
    x, v, gradient, stretch, gained = particles
    dim = len(gravity)  # a constant to the compiler, which unrolls the loops over axes
    inertia, work, stencil = 4 / spacing**2, np.empty((3, dim, dim)), np.empty((2, dim, 3))
    offset = np.empty(dim)
    for _ in range(substeps):
        grid[:] = 0
        for p in range(len(x)):
            update(stretch, gained, gradient, p, material, dt, work, dim)
            first = _stencil(x, p, spacing, side, stencil, dim)
            for i in range(dim):
                for j in range(dim):
                    work[0, i, j] = gradient[p, i, j] - dt * inertia * work[0, i, j]
            for corner in range(3**dim):
                node, weight = _corner(corner, first, side, stencil, offset, dim)
                grid[node, dim] += weight
                for i in range(dim):
                    velocity = v[p, i]
                    for j in range(dim):
                        velocity += work[0, i, j] * offset[j]
                    grid[node, i] += weight * velocity
        _update_grid(grid, contacts, gravity, dt)
        v[:], gradient[:] = 0, 0
        for p in range(len(x)):
            first = _stencil(x, p, spacing, side, stencil, dim)
            for corner in range(3**dim):
                node, weight = _corner(corner, first, side, stencil, offset, dim)
                for i in range(dim):
                    share = weight * grid[node, i]
                    v[p, i] += share
                    for j in range(dim):
                        gradient[p, i, j] += share * inertia * offset[j]
            for i in range(dim):
                x[p, i] += dt * v[p, i]


@njit(inline="always")
def _stencil(x: Any, p: int, spacing: float, side: int, stencil: Any, dim: int) -> int:
    """The first node around particle `p`. Fills in, for three nodes along each axis, their weights and offsets."""
    first = 0
    for axis in range(dim):
        position = x[p, axis] / spacing + MARGIN
        start = min(max(int(position - 0.5), 0), side - 3)
        f = position - start
        stencil[0, axis, 0], stencil[0, axis, 2] = 0.5 * (1.5 - f) ** 2, 0.5 * (f - 0.5) ** 2
        stencil[0, axis, 1] = 0.75 - (f - 1) ** 2
        for k in range(3):
            stencil[1, axis, k] = (k - f) * spacing
        first = first * side + start
    return first


@njit(inline="always")
def _corner(corner: int, first: int, side: int, stencil: Any, offset: Any, dim: int) -> Any:
    """One of the 3^dim nodes of a stencil, and its weight. Fills in its `offset` from the particle."""
    node, weight, rest = np.int64(0), 1.0, np.uint64(corner)
    for axis in range(dim):
        k, rest = rest % np.uint64(3), rest // np.uint64(3)
        node, weight, offset[axis] = node * side + np.int64(k), weight * stencil[0, axis, k], stencil[1, axis, k]
    return np.uint64(first + node), weight


@njit(error_model="numpy")
def _update_grid(grid: Any, contacts: Any, gravity: Any, dt: float) -> None:
    """From momentum to velocity, with gravity, and contacts that have Coulomb friction and let go."""
    (nodes, normals, friction), dim = contacts, len(gravity)
    for node in range(len(grid)):
        if grid[node, dim] > 0:
            for i in range(dim):
                grid[node, i] = grid[node, i] / grid[node, dim] + dt * gravity[i]
    for contact, node in enumerate(nodes):
        inward = square = 0.0
        for i in range(dim):
            inward -= grid[node, i] * normals[contact, i]
        if inward > 0:
            for i in range(dim):
                grid[node, i] += inward * normals[contact, i]
                square += grid[node, i] ** 2
            kept = max(0.0, 1 - friction * inward / math.sqrt(square)) if square > 0 else 0.0
            for i in range(dim):
                grid[node, i] *= kept
