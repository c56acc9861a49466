"""Distances to solids, and paths that stay out of them, in Numba.

`solids` is a table with a row for each solid, and `values` holds their distances end to end. A point is a tuple of
three, whose last is 0 in 2D. `own` is the range of rows that a point's scene has.
"""

import math
from typing import Any

import numpy as np
from numba import njit

ORIGIN, PER_STEP, SHAPE, VELOCITY = 0, 3, 6, 9
UNTIL, FRICTION, FIRST_VALUE, WALL_AXIS = 12, 13, 14, 15
COLUMNS = 16
"""Of the table. The first four entries have three columns each. `WALL_AXIS` is -1 for a solid that is no wall."""

FAR = 1000.0
"""In spacings: the distance to a solid that is not there."""
MOST_PUSHES = 8
MOST_STRIDES = 64
CONTACT_DEPTH = 3.0
"""In spacings: the stress of a layer of material this thick acts on a solid."""
WIDEST_GAP = 4.0
"""In spacings. The solver's grid holds material off a solid by up to about three, so a gap does not end a contact."""
STEEPEST_BED = 0.35
"""The cosine of the steepest surface that counts as lying under a particle."""

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
inlined = njit(inline="always")
# A function that makes no arrays need not count references to them, which would take most of its time.
helper = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"}, _nrt=False)


@inlined
def point_at(points: Any, row: int) -> Any:
    return np.float64(points[row, 0]), np.float64(points[row, 1]), points[row, 2] + 0.0 if points.shape[1] == 3 else 0.0


@inlined
def _moved(point: Any, direction: Any, length: float) -> Any:
    return point[0] + length * direction[0], point[1] + length * direction[1], point[2] + length * direction[2]


@inlined
def _length(vector: Any) -> float:
    return math.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2)


@inlined
def _write(rows: Any, row: int, column: int, vector: Any, dim: int) -> None:
    rows[row, column] = vector[0]
    rows[row, column + 1] = vector[1]
    if dim == 3:
        rows[row, column + 2] = vector[2]


@inlined
def _place(solids: Any, solid: int, axis: int, coordinate: float, time: float) -> Any:
    """Along one axis: the node before the coordinate, how far it is to the next, and the slope of that share."""
    origin = solids[solid, ORIGIN + axis] + solids[solid, VELOCITY + axis] * min(time, solids[solid, UNTIL])
    slope = solids[solid, PER_STEP + axis]
    place = (coordinate - origin) * slope
    last = solids[solid, SHAPE + axis] - 1
    if last == 1:
        return 0, place, slope
    if not place > 0:
        return 0, 0.0, 0.0
    if place >= last:
        return int(last) - 1, 1.0, 0.0
    return int(place), place - int(place), slope


@inlined
def _bilinear(values: Any, at: int, x_stride: int, y_stride: int, u: float, v: float) -> Any:
    """The value, and its derivatives by `u` and `v`."""
    first = np.float64(values[np.uint64(at)])
    along_x = values[np.uint64(at + x_stride)] - first
    along_y = values[np.uint64(at + y_stride)] - first
    twist = values[np.uint64(at + x_stride + y_stride)] - first - along_x - along_y
    return first + u * along_x + v * (along_y + u * twist), along_x + v * twist, along_y + u * twist


@inlined
def distance_to(solids: Any, values: Any, solid: int, point: Any, time: float) -> Any:
    """The signed distance, and its gradient."""
    first = int(solids[solid, FIRST_VALUE])
    axis = int(solids[solid, WALL_AXIS])
    if axis >= 0:
        sign = np.float64(values[np.uint64(first + 1)])
        normal = sign * (axis == 0), sign * (axis == 1), sign * (axis == 2)
        across = normal[0] * point[0] + normal[1] * point[1] + normal[2] * point[2]
        return across - sign * solids[solid, ORIGIN + axis], normal
    y_stride = int(solids[solid, SHAPE + 2])
    x_stride = y_stride * int(solids[solid, SHAPE + 1])
    i, u, x_slope = _place(solids, solid, 0, point[0], time)
    j, v, y_slope = _place(solids, solid, 1, point[1], time)
    at = first + i * x_stride + j * y_stride
    if y_stride == 1:
        value, by_u, by_v = _bilinear(values, at, x_stride, y_stride, u, v)
        return value, (by_u * x_slope, by_v * y_slope, 0.0)
    k, w, z_slope = _place(solids, solid, 2, point[2], time)
    low = _bilinear(values, at + k, x_stride, y_stride, u, v)
    rise = _moved(_bilinear(values, at + k + 1, x_stride, y_stride, u, v), low, -1.0)
    value, by_u, by_v = _moved(low, rise, w)
    return value, (by_u * x_slope, by_v * y_slope, rise[0] * z_slope)


@inlined
def unit(vector: Any) -> Any:
    scale = 1 / max(_length(vector), 1e-12)
    return vector[0] * scale, vector[1] * scale, vector[2] * scale


@inlined
def velocity_of(solids: Any, solid: int, time: float) -> Any:
    moves = 1.0 if time < solids[solid, UNTIL] else 0.0
    return moves * solids[solid, VELOCITY], moves * solids[solid, VELOCITY + 1], moves * solids[solid, VELOCITY + 2]


@helper
def nearest(solids: Any, values: Any, own: Any, point: Any, time: float, spacing: float) -> Any:
    """The nearest solid, the distance to it, and its normal. Of two whose surfaces coincide, the first counts."""
    found = own[0]
    least = math.inf
    gradient = 0.0, 0.0, 0.0
    for solid in range(own[0], own[1]):
        distance, slope = distance_to(solids, values, solid, point, time)
        if distance < least - 1e-4 * spacing:
            found, least, gradient = solid, distance, slope
    return found, least, unit(gradient)


@helper
def pushed_out(solids: Any, values: Any, own: Any, point: Any, time: float, spacing: float) -> Any:
    """The point, or the nearest that is in no solid; its distance from them; and the normal of the last push."""
    pushed = 0.0, 0.0, 0.0
    distance = 0.0
    for _ in range(MOST_PUSHES):
        _, distance, normal = nearest(solids, values, own, point, time, spacing)
        if distance >= 0:
            break
        point = _moved(point, normal, 1e-3 * spacing - distance)
        pushed = normal
    return point, distance, pushed


@helper
def _slide(solids: Any, values: Any, own: Any, start: Any, move: Any, times: Any, spacing: float) -> Any:
    """Where a point ends that slides along what is in its way, and the normal of the last solid that it met.

    It goes in strides that cannot cross a solid, from `start` at the first of the two `times` to the second.
    """
    approach = _length(move)
    fastest = 0.0
    for solid in range(own[0], own[1]):
        fastest = max(fastest, _length(velocity_of(solids, solid, times[0])))
    approach += fastest * (times[1] - times[0])
    point, clearance, met = pushed_out(solids, values, own, start, times[0], spacing)
    if approach < 0.5 * clearance:  # the distance to terrain is an estimate, hence the half
        return _moved(point, move, 1.0), met
    done = 0.0
    while done < 1:
        stride = max(0.5 * clearance, spacing) / approach if approach > 0 else 1.0
        stride = min(max(stride, 1 / MOST_STRIDES), 1 - done)
        done += stride
        time = times[0] + done * (times[1] - times[0])
        point, clearance, normal = pushed_out(solids, values, own, _moved(point, move, stride), time, spacing)
        if _length(normal) > 0:
            met = normal
    return point, met


@helper
def _bed(solids: Any, values: Any, own: Any, point: Any, time: float, spacing: float, up: Any) -> Any:
    """The height of a point above the solid that lies under it, and that solid's friction and normal."""
    found = FAR * spacing, 0.0, (0.0, 0.0, 0.0)
    for solid in range(own[0], own[1]):
        distance, gradient = distance_to(solids, values, solid, point, time)
        normal = unit(gradient)
        cosine = normal[0] * up[0] + normal[1] * up[1] + normal[2] * up[2]
        if cosine > STEEPEST_BED and distance / cosine < found[0] - 1e-4 * spacing:
            found = distance / cosine, solids[solid, FRICTION], normal
    return found


@compiled
def surroundings(
    solids: Any, values: Any, ranges: Any, points: Any, moves: Any, times: Any, spacing: float, up: Any
) -> Any:
    """[particles, 5 + 5 dim], as `Boundary.surroundings` describes them; and each particle's nearest solid."""
    count, dim = points.shape
    seen = np.empty((count, 5 + 5 * dim), np.float32)
    owners = np.empty(count, np.int64)
    for particle in range(count):
        own = ranges[particle, 0], ranges[particle, 1]
        point = point_at(points, particle)
        move = point_at(moves, particle)
        solid, distance, normal = nearest(solids, values, own, point, times[0], spacing)
        owners[particle] = solid
        seen[particle, 0] = min(distance, FAR * spacing)
        seen[particle, 2] = solids[solid, FRICTION] if own[1] > own[0] else 0
        _write(seen, particle, 3, normal, dim)
        _write(seen, particle, 3 + 2 * dim, velocity_of(solids, solid, times[0]) if own[1] > own[0] else normal, dim)
        end = _moved(point, move, 1.0)
        reached, _ = _slide(solids, values, own, point, move, times, spacing)
        _, distance, normal = nearest(solids, values, own, reached, times[1], spacing)
        seen[particle, 1] = min(distance, FAR * spacing)
        _write(seen, particle, 3 + dim, normal, dim)
        _write(seen, particle, 3 + 3 * dim, _moved(reached, end, -1.0), dim)
        height, friction, normal = _bed(solids, values, own, point, times[0], spacing, up)
        seen[particle, 3 + 4 * dim] = height
        seen[particle, 4 + 4 * dim] = friction
        _write(seen, particle, 5 + 4 * dim, normal, dim)
    return seen, owners


@compiled
def pushes(solids: Any, values: Any, ranges: Any, start: Any, frames: Any, time: float, spacing: float) -> Any:
    """What keeps the `frames` [frames, particles, dim] out of the solids, and the normal of each frame's own push."""
    result = np.zeros_like(frames)
    normals = np.zeros_like(frames)
    count, dim = start.shape
    for frame in range(len(frames)):
        before = frames[frame - 1] if frame else start
        wanted = frames[frame]
        lift_before = result[frame - 1 if frame else 0]
        lift = result[frame]
        met_normals = normals[frame]
        times = time + frame, time + frame + 1
        for particle in range(count):
            own = ranges[particle, 0], ranges[particle, 1]
            point = point_at(before, particle)
            goal = point_at(wanted, particle)
            carried = point_at(lift_before, particle)
            move = _moved(goal, point, -1.0)
            reached, met = _slide(solids, values, own, _moved(point, carried, 1.0), move, times, spacing)
            _write(lift, particle, 0, _moved(reached, goal, -1.0) if _length(met) > 0 else carried, dim)
            _write(met_normals, particle, 0, met, dim)
    return result, normals


@compiled
def contacts(solids: Any, values: Any, ranges: Any, points: Any, time: float, spacing: float) -> Any:
    """The pairs of a particle and a solid near it: [pairs, 2] with the row of each, and [pairs, 3] areas.

    An area is the normal times the particle's share of the surface, in spacings^(dim - 1). The shares fall with the
    distance from the nearest particle over the same patch of surface, and add up to 1 over a line of particles.
    """
    found = []
    gaps = {(0, 0, 0, -1): 0.0}
    for particle in range(len(points)):
        first = ranges[particle, 0]
        end = ranges[particle, 1]
        point = point_at(points, particle)
        for solid in range(first, end):
            distance, gradient = distance_to(solids, values, solid, point, time)
            if not distance < (WIDEST_GAP + CONTACT_DEPTH) * spacing:
                continue
            normal = unit(gradient)
            foot = _moved(point, normal, 0.01 * spacing - distance)
            if nearest(solids, values, (first, end), foot, time, spacing)[0] == solid:  # and so not buried
                corner = solids[first, ORIGIN], solids[first, ORIGIN + 1], solids[first, ORIGIN + 2]
                x, y, z = _moved((0.5, 0.5, 0.5), _moved(foot, corner, -1.0), 1 / (CONTACT_DEPTH * spacing))
                patch = math.floor(x), math.floor(y), math.floor(z), solid
                gaps[patch] = min(gaps.get(patch, math.inf), distance / spacing)
                found.append((particle, patch, distance / spacing, normal))
    rows = np.empty((len(found), 2), np.int64)
    areas = np.empty((len(found), 3))
    count = 0
    for particle, patch, distance, normal in found:
        gap = gaps[patch]
        nearness = min(1.0, 1 - (distance - max(gap - 0.3, 0.0) / 2) / CONTACT_DEPTH)
        if nearness > 0 and gap < WIDEST_GAP:
            rows[count] = particle, patch[3]
            share = min(1.0, WIDEST_GAP - gap) * 2 * nearness / CONTACT_DEPTH
            _write(areas, count, 0, _moved((0.0, 0.0, 0.0), normal, share), 3)
            count += 1
    return rows[:count], areas[:count]
