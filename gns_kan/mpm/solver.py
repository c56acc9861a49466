"""Explicit MLS-MPM (Hu et al. 2018) in 2D and 3D, with quadratic B-splines."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numba import njit

from gns_kan.mpm.material import moduli, update, wave_speed
from gns_kan.mpm.settings import Material
from gns_kan.scene.obstacles import MAX_PENETRATION, Obstacle

MARGIN = 3  # grid nodes behind each wall
COURANT = 0.4

Contacts = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The grid nodes in a wall or an obstacle, and its outward normal and its velocity at each."""


def simulate(
    positions: np.ndarray,
    velocities: np.ndarray,
    material: Material,
    *,
    bounds: Any,
    cell: float,
    dt: float,
    gravity: Sequence[float],
    obstacles: Sequence[Obstacle] = (),
    friction_angles: np.ndarray | None = None,
    output_fields: Collection[str] = (),
) -> Iterator[dict[str, np.ndarray]]:
    """Yield frames from time 0 on, without end, for particles of equal volume.

    A frame has "positions" [particles, dim], and "pressure" [particles, 1] if `output_fields` names it. That is the
    mean normal Cauchy stress in Pa, positive in compression, averaged over the substeps since the frame before and
    smoothed through the grid. It is 0 in the first frame, as the material starts without stress.

    An upper wall of `bounds` [dim, 2] acts at the grid node nearest to it. `friction_angles` [particles] replace
    that of `material`.
    """
    lower, upper = np.array(bounds, dtype=np.float64).T
    x = positions - lower
    v = np.array(velocities, dtype=np.float64)
    count, dim = x.shape
    cells = np.round((upper - lower) / cell).astype(int)
    sides = tuple((cells + 1 + 2 * MARGIN).tolist())
    rebound_speed = max((2 * np.abs(obstacle.velocity).max() for obstacle in obstacles), default=0)
    fastest = np.abs(v).max() + rebound_speed + math.sqrt(2 * math.hypot(*gravity) * (upper - lower).max())
    substeps = math.ceil(dt * (wave_speed(material, dim) + fastest) / (COURANT * cell))

    angles = np.full(count, material.friction_angle) if friction_angles is None else friction_angles
    law = *moduli(material, dim), np.sin(np.radians(angles), dtype=np.float64)
    particles = x, v, np.zeros((count, dim, dim)), np.tile(np.eye(dim), (count, 1, 1)), np.zeros(count)
    pressure_sum = np.zeros(count if "pressure" in output_fields else 0)
    grid = np.empty((math.prod(sides), dim + 1))
    gravity = tuple(map(float, gravity))
    nodes = np.indices(sides).reshape(dim, -1).T - MARGIN
    node_positions = lower + nodes * cell
    walls = _wall_contacts(nodes, cells)
    touched: list[Contacts] = []
    for frame in itertools.count():
        values = {"positions": x + lower}
        if "pressure" in output_fields:
            values["pressure"] = _smoothed(pressure_sum, x, sides, cell)[:, None] * (material.density / substeps)
            pressure_sum[:] = 0
        yield values
        if frame == 0 or rebound_speed:
            touched = [_obstacle_contacts(node_positions, obstacle, frame * dt, dt, cell) for obstacle in obstacles]
        contacts = *map(np.concatenate, zip(*touched, *walls, strict=True)), float(material.wall_friction)
        _advance(particles, grid, sides, contacts, law, gravity, cell, dt / substeps, substeps, pressure_sum)
        for obstacle in obstacles:  # loose grains carry no pressure, and would seep in
            relative = x + lower - obstacle.shift((frame + 1) * dt)
            rows, depth, normals = obstacle.shape.penetration(relative, MAX_PENETRATION * cell / 2)
            x[rows] += depth[:, None] * normals


def _wall_contacts(nodes: np.ndarray, cells: np.ndarray) -> list[Contacts]:
    contacts = []
    for axis, unit in enumerate(np.eye(len(cells))):
        for sign, behind in ((1, nodes[:, axis] <= 0), (-1, nodes[:, axis] >= cells[axis])):
            normals = np.tile(sign * unit, (behind.sum(), 1))
            contacts.append((np.flatnonzero(behind), normals, np.zeros_like(normals)))
    return contacts


def _obstacle_contacts(nodes: np.ndarray, obstacle: Obstacle, time: float, dt: float, cell: float) -> Contacts:
    points = nodes - obstacle.shift(time + dt / 2)
    inside = np.flatnonzero(obstacle.shape.distance(points) < 1e-6 * cell)
    normals = obstacle.shape.normals(points[inside], 1e-3 * cell)
    return inside, normals, np.zeros_like(normals) + (obstacle.shift(time + dt) - obstacle.shift(time)) / dt


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _advance(
    particles: Any, grid: Any, sides: Any, contacts: Any,
    material: Any, gravity: Any, spacing: float, dt: float, substeps: int, pressure_sum: Any,
) -> None:  # fmt: skip
    """Particles have unit mass. A grid node holds momentum (later velocity) and mass.

    Each substep adds its pressure over density to `pressure_sum` [particles], unless that is empty.
    """
    x, v, gradient, stretch, gained = particles
    dim = len(gravity)  # a constant to the compiler, which unrolls the loops over axes
    inertia = 4 / spacing**2
    work = np.empty((3, dim, dim))
    stencil = np.empty((2, dim, 3))
    offset = np.empty(dim)
    for _ in range(substeps):
        grid[:] = 0
        for p in range(len(x)):
            update(stretch, gained, gradient, p, material, dt, work, dim)
            if len(pressure_sum):
                pressure_sum[p] += _cauchy_pressure(work, material[1], dim)
            first = _stencil(x, p, spacing, sides, stencil, dim)
            for i in range(dim):
                for j in range(dim):
                    work[0, i, j] = gradient[p, i, j] - dt * inertia * work[0, i, j]
            for corner in range(3**dim):
                node, weight = _corner(corner, first, sides, stencil, offset, dim)
                grid[node, dim] += weight
                for i in range(dim):
                    velocity = v[p, i]
                    for j in range(dim):
                        velocity += work[0, i, j] * offset[j]
                    grid[node, i] += weight * velocity
        _update_grid(grid, contacts, gravity, dt)
        v[:] = 0
        gradient[:] = 0
        for p in range(len(x)):
            first = _stencil(x, p, spacing, sides, stencil, dim)
            for corner in range(3**dim):
                node, weight = _corner(corner, first, sides, stencil, offset, dim)
                for i in range(dim):
                    share = weight * grid[node, i]
                    v[p, i] += share
                    for j in range(dim):
                        gradient[p, i, j] += share * inertia * offset[j]
            for i in range(dim):
                x[p, i] += dt * v[p, i]


# With the options of `_advance`: Numba shares helpers between the two, and other options would change its rounding.
@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _smoothed(values: Any, x: Any, sides: Any, spacing: float) -> Any:
    """Average `values` [particles] at the grid nodes by mass, and interpolate them back to the particles.

    The stresses of single particles scatter from one to the next in ways that the grid cannot feel, and that therefore
    move nothing. This leaves the part that acts.
    """
    dim = len(sides)
    nodes = 1
    for side in sides:
        nodes *= side
    totals = np.zeros(nodes)
    masses = np.zeros(nodes)
    stencil = np.empty((2, dim, 3))
    offset = np.empty(dim)
    for p in range(len(x)):
        first = _stencil(x, p, spacing, sides, stencil, dim)
        for corner in range(3**dim):
            node, weight = _corner(corner, first, sides, stencil, offset, dim)
            totals[node] += weight * values[p]
            masses[node] += weight
    smoothed = np.zeros(len(x))
    for p in range(len(x)):
        first = _stencil(x, p, spacing, sides, stencil, dim)
        for corner in range(3**dim):
            node, weight = _corner(corner, first, sides, stencil, offset, dim)
            if masses[node] > 0:
                smoothed[p] += weight * totals[node] / masses[node]
    return smoothed


@njit(inline="always")
def _cauchy_pressure(work: Any, bulk: float, dim: int) -> float:
    """From the Kirchhoff stress in `work[0]`. With its pressure p, the volume ratio is J = exp(-p / bulk)."""
    kirchhoff = 0.0
    for i in range(dim):
        kirchhoff -= work[0, i, i] / dim
    return kirchhoff * math.exp(kirchhoff / bulk)


@njit(inline="always")
def _stencil(x: Any, p: int, spacing: float, sides: Any, stencil: Any, dim: int) -> int:
    """The first node around particle `p`. Fills in, for three nodes along each axis, their weights and offsets."""
    first = 0
    for axis in range(dim):
        position = x[p, axis] / spacing + MARGIN
        start = min(max(int(position - 0.5), 0), sides[axis] - 3)
        f = position - start
        stencil[0, axis, 0] = 0.5 * (1.5 - f) ** 2
        stencil[0, axis, 1] = 0.75 - (f - 1) ** 2
        stencil[0, axis, 2] = 0.5 * (f - 0.5) ** 2
        for k in range(3):
            stencil[1, axis, k] = (k - f) * spacing
        first = first * sides[axis] + start
    return first


@njit(inline="always")
def _corner(corner: int, first: int, sides: Any, stencil: Any, offset: Any, dim: int) -> Any:
    """One of the 3^dim nodes of a stencil, and its weight. Fills in its `offset` from the particle."""
    node = np.int64(0)
    weight = 1.0
    rest = np.uint64(corner)
    for axis in range(dim):
        k = rest % np.uint64(3)
        rest = rest // np.uint64(3)
        node = node * sides[axis] + np.int64(k)
        weight *= stencil[0, axis, k]
        offset[axis] = stencil[1, axis, k]
    return np.uint64(first + node), weight


@njit(error_model="numpy")
def _update_grid(grid: Any, contacts: Any, gravity: Any, dt: float) -> None:
    """From momentum to velocity, with gravity, and contacts that have Coulomb friction and let go."""
    nodes, normals, velocities, friction = contacts
    dim = len(gravity)
    for node in range(len(grid)):
        if grid[node, dim] > 0:
            for i in range(dim):
                grid[node, i] = grid[node, i] / grid[node, dim] + dt * gravity[i]
    for contact, node in enumerate(nodes):
        inward = square = 0.0
        for i in range(dim):
            grid[node, i] -= velocities[contact, i]
            inward -= grid[node, i] * normals[contact, i]
        if inward > 0:
            for i in range(dim):
                grid[node, i] += inward * normals[contact, i]
                square += grid[node, i] ** 2
            kept = max(0.0, 1 - friction * inward / math.sqrt(square)) if square > 0 else 0.0
            for i in range(dim):
                grid[node, i] *= kept
        for i in range(dim):
            grid[node, i] += velocities[contact, i]
