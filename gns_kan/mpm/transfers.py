"""The substeps of explicit MLS-MPM (Hu et al. 2018), with quadratic B-splines, in Numba.

Lengths are in cells from the grid's first node, and time is in frames. A node has four values: the momentum, and later
the velocity, and then the mass. `sides` has the nodes along each axis; its length tells the compiler the dimension.
Only the nodes around particles are ever touched, so the time does not depend on the box.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from gns_kan.boundary.kernels import FRICTION, distance_to, pushed_out, unit, velocity_of
from gns_kan.mpm.material import GRADIENT, LANES, MASS, POSITION, STRESS, VELOCITY, read, update, write
from gns_kan.runtime.simd import element, floor, item, load, maximum, minimum, pack, store

CONTACT_GAP = 0.6
"""In cells: a node that is nearer than this to a solid is in contact. With about a half, the surface acts on average
where it is."""
NODE_IN_USE, CELL_IN_USE = 1, 2

# The rows of a tile's stencil: three weights for each axis, the offsets from the first node, and that node's number.
WEIGHTS, OFFSETS, FIRST = 0, 9, 12
MOMENTUM, AFFINE = 13, 16
STENCIL_ROWS = 25

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
inlined = njit(inline="always")


@inlined
def _at(rows: Any, row: int, lane: int) -> float:
    return item(rows, row * LANES + lane)


@inlined
def _fill_stencil(stencil: Any, tile: Any, sides: Any) -> None:
    first = read(tile, POSITION) * 0
    for axis in range(len(sides)):
        position = read(tile, POSITION + axis)
        start = minimum(maximum(floor(position - 0.5), 0.0), sides[axis] - 3)
        offset = position - start
        write(stencil, WEIGHTS + 3 * axis, 0.5 * (1.5 - offset) * (1.5 - offset))
        write(stencil, WEIGHTS + 3 * axis + 1, 0.75 - (offset - 1) * (offset - 1))
        write(stencil, WEIGHTS + 3 * axis + 2, 0.5 * (offset - 0.5) * (offset - 0.5))
        write(stencil, OFFSETS + axis, offset)
        first = first * sides[axis] + start
    write(stencil, FIRST, first)


@inlined
def _column(rows: Any, row: int, stride: int, lane: int, last: float, dim: int) -> Any:
    """One particle's values in `dim` rows, as a node's vector."""
    third = _at(rows, row + 2 * stride, lane) if dim == 3 else 0.0
    return pack(_at(rows, row, lane), _at(rows, row + stride, lane), third, last)


@inlined
def _scatter(grid: Any, stencil: Any, lane: int, sides: Any, value: Any, slopes: Any) -> None:
    """Add `value` to a particle's nodes by their weights. It grows by `slopes` from node to node along each axis."""
    dim = len(sides)
    first = int(_at(stencil, FIRST, lane))
    for i in range(3):
        for j in range(3 if dim == 3 else 1):
            at = 4 * (first + (i * sides[1] + j) * (sides[-1] if dim == 3 else 1))
            weight = _at(stencil, WEIGHTS + i, lane) * (_at(stencil, WEIGHTS + 3 + j, lane) if dim == 3 else 1.0)
            along = value
            if i:
                along = along + i * slopes[0]
            if j:
                along = along + j * slopes[1]
            along = weight * along
            slope = weight * slopes[dim - 1]
            for k in range(3):
                share = _at(stencil, WEIGHTS + 3 * (dim - 1) + k, lane)
                store(grid, at + 4 * k, load(grid, at + 4 * k, 4) + share * along)
                along = along + slope


@inlined
def _gather(grid: Any, stencil: Any, lane: int, sides: Any) -> Any:
    """The weighted sum of a particle's nodes, and the same times their number along each axis."""
    dim = len(sides)
    first = int(_at(stencil, FIRST, lane))
    value = by_first = by_middle = by_last = pack(0.0, 0.0, 0.0, 0.0)
    row = WEIGHTS + 3 * (dim - 1)
    for i in range(3):
        for j in range(3 if dim == 3 else 1):
            at = 4 * (first + (i * sides[1] + j) * (sides[-1] if dim == 3 else 1))
            weight = _at(stencil, WEIGHTS + i, lane) * (_at(stencil, WEIGHTS + 3 + j, lane) if dim == 3 else 1.0)
            far = _at(stencil, row + 2, lane) * load(grid, at + 8, 4)
            upper = far + _at(stencil, row + 1, lane) * load(grid, at + 4, 4)
            line = weight * (upper + _at(stencil, row, lane) * load(grid, at, 4))
            value = value + line
            by_last = by_last + weight * (upper + far)
            if i:
                by_first = by_first + i * line
            if j:
                by_middle = by_middle + j * line
    return value, (by_first, by_middle if dim == 3 else by_last, by_last)


@compiled
def _use_cell(first: int, sides: Any, marks: Any, nodes: Any) -> None:
    """Add the nodes of the stencil that begins at `first` to those in use."""
    marks[first] |= CELL_IN_USE
    for corner in range(3 ** len(sides)):
        offset = 0
        rest = corner
        for side in sides:
            offset = offset * side + rest % 3
            rest //= 3
        if not marks[first + offset] & NODE_IN_USE:
            marks[first + offset] |= NODE_IN_USE
            nodes.append(first + offset)


@compiled
def _to_grid(tiles: Any, count: int, grid: Any, sides: Any, marks: Any, nodes: Any, moduli: Any, dt: float) -> None:
    dim = len(sides)
    stencil = np.empty((STENCIL_ROWS, LANES))
    for number in range(len(tiles)):
        tile = tiles[number]
        update(tile, moduli[0], moduli[1], dt, dim)
        _fill_stencil(stencil, tile, sides)
        mass = read(tile, MASS)
        for i in range(dim):
            momentum = mass * read(tile, VELOCITY + i)
            for j in range(dim):
                component = i if i == j else (3, 5, 4)[i + j - 1]
                affine = mass * (read(tile, GRADIENT + 3 * i + j) - (4 * dt) * read(tile, STRESS + component))
                momentum = momentum - affine * read(stencil, OFFSETS + j)
                write(stencil, AFFINE + 3 * i + j, affine)
            write(stencil, MOMENTUM + i, momentum)
        for lane in range(min(LANES, count - number * LANES)):
            first = int(_at(stencil, FIRST, lane))
            if not marks[np.uint64(first)] & CELL_IN_USE:
                _use_cell(first, sides, marks, nodes)
            slopes = (
                _column(stencil, AFFINE, 3, lane, 0.0, dim),
                _column(stencil, AFFINE + 1, 3, lane, 0.0, dim),
                _column(stencil, AFFINE + dim - 1, 3, lane, 0.0, dim),
            )
            _scatter(
                grid, stencil, lane, sides, _column(stencil, MOMENTUM, 1, lane, _at(tile, MASS, lane), dim), slopes
            )


@compiled
def _to_particles(tiles: Any, count: int, grid: Any, sides: Any, dt: float) -> None:
    dim = len(sides)
    stencil = np.empty((STENCIL_ROWS, LANES))
    for number in range(len(tiles)):
        tile = tiles[number]
        _fill_stencil(stencil, tile, sides)
        for lane in range(min(LANES, count - number * LANES)):
            velocity, moments = _gather(grid, stencil, lane, sides)
            moved = _column(tile, POSITION, 1, lane, 0.0, dim) + dt * velocity
            for j in range(dim):
                gradient = 4 * (moments[j] - _at(stencil, OFFSETS + j, lane) * velocity)
                for i in range(dim):
                    store(tile, (GRADIENT + 3 * i + j) * LANES + lane, element(gradient, i))
                store(tile, (VELOCITY + j) * LANES + lane, element(velocity, j))
                store(tile, (POSITION + j) * LANES + lane, element(moved, j))


@inlined
def _node_point(node: int, sides: Any) -> Any:
    if len(sides) == 2:
        return float(node // sides[1]), float(node % sides[1]), 0.0
    return float(node // sides[-1] // sides[1]), float(node // sides[-1] % sides[1]), float(node % sides[-1])


@inlined
def _in_contact(grid: Any, node: int, normal: Any, carried: Any, friction: float) -> Any:
    """Give a node's velocity the change from a contact that has Coulomb friction and lets go. Returns the change."""
    x = grid[node, 0] - carried[0]
    y = grid[node, 1] - carried[1]
    z = grid[node, 2] - carried[2]
    inward = -(x * normal[0] + y * normal[1] + z * normal[2])
    if not inward > 0:
        return 0.0, 0.0, 0.0
    x += inward * normal[0]
    y += inward * normal[1]
    z += inward * normal[2]
    lost = min(1.0, friction * inward / (math.sqrt(x * x + y * y + z * z) + 1e-100))
    change = inward * normal[0] - lost * x, inward * normal[1] - lost * y, inward * normal[2] - lost * z
    for axis in range(3):
        grid[node, axis] += change[axis]
    return change


@compiled
def advance(
    tiles: Any, count: int, grid: Any, marks: Any, sides: Any, moduli: Any, gravity: Any,
    solids: Any, values: Any, time: float, dt: float, substeps: int, impulses: Any,
) -> None:  # fmt: skip
    """Take so many substeps from `time` on, with the solids where they are half way through.

    Each solid's `impulses` [solids, 4, 3] gain what the material gives it, and then the same times each coordinate
    of where it acts. `grid` [nodes, 4] and `marks` [nodes] are zeros before and after.
    """
    nodes = [0 for _ in range(0)]
    contacts = [(0, 0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)) for _ in range(0)]
    middle = time + dt * substeps / 2
    fall = dt * pack(gravity[0], gravity[1], gravity[2], 0.0)
    checked = 0
    for _ in range(substeps):
        _to_grid(tiles, count, grid, sides, marks, nodes, moduli, dt)
        for index in range(checked, len(nodes)):
            point = _node_point(nodes[index], sides)
            for solid in range(len(impulses)):
                distance, gradient = distance_to(solids, values, solid, point, middle)
                if distance < CONTACT_GAP:
                    contacts.append((nodes[index], solid, unit(gradient), point))
        checked = len(nodes)
        for node in nodes:
            mass = item(grid, 4 * node + 3)
            store(grid, 4 * node, load(grid, 4 * node, 4) * (1 / (mass + 1e-100)) + fall)
            store(grid, 4 * node + 3, mass)
        for node, solid, normal, point in contacts:
            change = _in_contact(grid, node, normal, velocity_of(solids, solid, middle), solids[solid, FRICTION])
            for axis in range(len(sides)):
                impulse = -grid[node, 3] * change[axis]
                impulses[solid, 0, axis] += impulse
                for other in range(len(sides)):
                    impulses[solid, 1 + other, axis] += impulse * point[other]
        _to_particles(tiles, count, grid, sides, dt)
        for node in nodes:
            store(grid, 4 * node, pack(0.0, 0.0, 0.0, 0.0))
    for node in nodes:
        marks[node] = 0
    for particle in range(count):  # loose grains carry no pressure, and would seep in
        tile = tiles[particle // LANES]
        lane = particle % LANES
        point = tile[POSITION, lane], tile[POSITION + 1, lane], tile[POSITION + 2, lane]
        point = pushed_out(solids, values, (0, len(impulses)), point, time + dt * substeps, 0.5)[0]
        for axis in range(len(sides)):
            tile[POSITION + axis, lane] = point[axis]


@compiled
def smoothed(tiles: Any, count: int, grid: Any, marks: Any, sides: Any, values: Any) -> Any:
    """Average `values` [particles, 3] at the nodes, and interpolate them back to the particles.

    The stresses of single particles scatter from one to the next in ways that the grid cannot feel, and that therefore
    move nothing. This leaves the part that acts.
    """
    nodes = [0 for _ in range(0)]
    stencil = np.empty((STENCIL_ROWS, LANES))
    flat = pack(0.0, 0.0, 0.0, 0.0)
    for particle in range(count):
        lane = particle % LANES
        if lane == 0:
            _fill_stencil(stencil, tiles[particle // LANES], sides)
        first = int(_at(stencil, FIRST, lane))
        if not marks[first] & CELL_IN_USE:
            _use_cell(first, sides, marks, nodes)
        value = pack(values[particle, 0], values[particle, 1], values[particle, 2], 1.0)
        _scatter(grid, stencil, lane, sides, value, (flat, flat, flat))
    for node in nodes:
        store(grid, 4 * node, load(grid, 4 * node, 4) * (1 / (grid[node, 3] + 1e-100)))
    result = np.empty_like(values)
    for particle in range(count):
        if particle % LANES == 0:
            _fill_stencil(stencil, tiles[particle // LANES], sides)
        value = _gather(grid, stencil, particle % LANES, sides)[0]
        for column in range(3):
            result[particle, column] = element(value, column)
    for node in nodes:
        store(grid, 4 * node, flat)
        marks[node] = 0
    return result
