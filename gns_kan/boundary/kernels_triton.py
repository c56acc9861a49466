"""`surroundings` and `pushes` of `kernels` for a GPU, in Triton. Each function does what its namesake there does.

A lane has one particle, and a loop goes on until all lanes have left it. A vector is a tuple of three, in float64.
`scene` has the table, the distances, each lane's first solid and the one past its last, and the particle spacing.
"""

import triton
import triton.language as tl

from gns_kan.boundary import kernels

# Triton reads annotations, and of a module's numbers only those marked `tl.constexpr`.
ORIGIN = tl.constexpr(kernels.ORIGIN)
PER_STEP = tl.constexpr(kernels.PER_STEP)
SHAPE = tl.constexpr(kernels.SHAPE)
VELOCITY = tl.constexpr(kernels.VELOCITY)
UNTIL = tl.constexpr(kernels.UNTIL)
FRICTION = tl.constexpr(kernels.FRICTION)
FIRST_VALUE = tl.constexpr(kernels.FIRST_VALUE)
WALL_AXIS = tl.constexpr(kernels.WALL_AXIS)
COLUMNS = tl.constexpr(kernels.COLUMNS)
FAR = tl.constexpr(kernels.FAR)
MOST_PUSHES = tl.constexpr(kernels.MOST_PUSHES)
MOST_STRIDES = tl.constexpr(kernels.MOST_STRIDES)
STEEPEST_BED = tl.constexpr(kernels.STEEPEST_BED)
LANES = tl.constexpr(32)


@triton.jit
def own_rows(count: tl.tensor) -> tl.tensor:
    """This program's particles. The lanes past the last one do its work again."""
    return tl.minimum(tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES), count - 1)


@triton.jit
def zeros() -> tl.tuple:
    zero = tl.zeros((LANES,), tl.float64)
    return zero, zero, zero


@triton.jit
def read(at: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    x = tl.load(at).to(tl.float64)
    y = tl.load(at + 1).to(tl.float64)
    z = tl.zeros_like(x)
    if DIM == 3:
        z = tl.load(at + 2).to(tl.float64)
    return x, y, z


@triton.jit
def write(at: tl.tensor, vector: tl.tuple, DIM: tl.constexpr) -> None:
    for axis in tl.static_range(DIM):
        tl.store(at + axis, vector[axis])


@triton.jit
def moved(point: tl.tuple, direction: tl.tuple, length: tl.tensor) -> tl.tuple:
    return point[0] + length * direction[0], point[1] + length * direction[1], point[2] + length * direction[2]


@triton.jit
def dot(one: tl.tuple, other: tl.tuple) -> tl.tensor:
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]


@triton.jit
def length_of(vector: tl.tuple) -> tl.tensor:
    return tl.sqrt(dot(vector, vector))


@triton.jit
def chosen(condition: tl.tensor, one: tl.tuple, other: tl.tuple) -> tl.tuple:
    x = tl.where(condition, one[0], other[0])
    y = tl.where(condition, one[1], other[1])
    z = tl.where(condition, one[2], other[2])
    return x, y, z


@triton.jit
def in_any_lane(condition: tl.tensor) -> tl.tensor:
    return tl.max(condition.to(tl.int32), 0) > 0


@triton.jit
def _unit(vector: tl.tuple) -> tl.tuple:
    return moved(zeros(), vector, 1 / tl.maximum(length_of(vector), 1e-12))


@triton.jit
def _row(scene: tl.tuple, solid: tl.tensor) -> tl.tensor:
    """In the table. Each scene's last solid is followed by some row, which stands in for any later one."""
    return scene[0] + tl.minimum(solid, scene[3]) * COLUMNS


@triton.jit
def _most_solids(scene: tl.tuple) -> tl.tensor:
    return tl.max(scene[3] - scene[2], 0).to(tl.int32)


@triton.jit
def _place(row: tl.tensor, axis: tl.constexpr, coordinate: tl.tensor, time: tl.tensor) -> tl.tuple:
    origin = tl.load(row + ORIGIN + axis) + tl.load(row + VELOCITY + axis) * tl.minimum(time, tl.load(row + UNTIL))
    slope = tl.load(row + PER_STEP + axis)
    place = (coordinate - origin) * slope
    last = tl.load(row + SHAPE + axis) - 1
    held = tl.where(place > 0, tl.minimum(place, last), 0.0)
    node = tl.maximum(tl.minimum(tl.floor(held), last - 1), 0.0)
    share = tl.where(last == 1, place, held - node)
    return node.to(tl.int64), share, tl.where((last == 1) | ((place > 0) & (place < last)), slope, 0.0)


@triton.jit
def _bilinear(
    at: tl.tensor, x_stride: tl.tensor, y_stride: tl.tensor, u: tl.tensor, v: tl.tensor, wanted: tl.tensor
) -> tl.tuple:
    first = tl.load(at, wanted, 0.0).to(tl.float64)
    along_x = tl.load(at + x_stride, wanted, 0.0) - first
    along_y = tl.load(at + y_stride, wanted, 0.0) - first
    twist = tl.load(at + x_stride + y_stride, wanted, 0.0) - first - along_x - along_y
    return first + u * along_x + v * (along_y + u * twist), along_x + v * twist, along_y + u * twist


@triton.jit
def _distance_to(scene: tl.tuple, solid: tl.tensor, point: tl.tuple, time: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    """Infinity for a solid that the lane's scene does not have."""
    exists = solid < scene[3]
    row = _row(scene, solid)
    first = scene[1] + tl.load(row + FIRST_VALUE).to(tl.int64)
    axis = tl.load(row + WALL_AXIS).to(tl.int32)
    is_wall = axis >= 0
    sign = tl.load(first + 1, exists & is_wall, 0.0).to(tl.float64)
    normal = tl.where(axis == 0, sign, 0.0), tl.where(axis == 1, sign, 0.0), tl.where(axis == 2, sign, 0.0)
    from_wall = dot(normal, point) - sign * tl.load(row + ORIGIN + tl.maximum(axis, 0))

    y_stride = tl.load(row + SHAPE + 2).to(tl.int64)
    x_stride = y_stride * tl.load(row + SHAPE + 1).to(tl.int64)
    i, u, x_slope = _place(row, 0, point[0], time)
    j, v, y_slope = _place(row, 1, point[1], time)
    at = first + i * x_stride + j * y_stride
    on_grid = exists & (axis < 0)
    if DIM == 2:
        value, by_u, by_v = _bilinear(at, x_stride, y_stride, u, v, on_grid)
        by_z = tl.zeros_like(value)
    else:
        k, w, z_slope = _place(row, 2, point[2], time)
        low = _bilinear(at + k, x_stride, y_stride, u, v, on_grid)
        rise = moved(_bilinear(at + k + 1, x_stride, y_stride, u, v, on_grid), low, -1.0)
        value, by_u, by_v = moved(low, rise, w)
        by_z = rise[0] * z_slope
    distance = tl.where(exists, tl.where(is_wall, from_wall, value), float("inf"))
    return distance, chosen(is_wall, normal, (by_u * x_slope, by_v * y_slope, by_z))


@triton.jit
def _velocity_of(scene: tl.tuple, solid: tl.tensor, time: tl.tensor) -> tl.tuple:
    row = _row(scene, solid)
    return chosen((solid < scene[3]) & (time < tl.load(row + UNTIL)), read(row + VELOCITY, 3), zeros())


@triton.jit
def _nearest(scene: tl.tuple, point: tl.tuple, time: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    found = scene[2]
    least = tl.full((LANES,), float("inf"), tl.float64)
    gradient = zeros()
    for number in range(_most_solids(scene)):
        distance, slope = _distance_to(scene, scene[2] + number, point, time, DIM)
        nearer = distance < least - 1e-4 * scene[4]
        found = tl.where(nearer, scene[2] + number, found)
        least = tl.where(nearer, distance, least)
        gradient = chosen(nearer, slope, gradient)
    return found, least, _unit(gradient)


@triton.jit
def _pushed_out(scene: tl.tuple, point: tl.tuple, time: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    pushed = zeros()
    distance = tl.full((LANES,), -1.0, tl.float64)
    pushes = 0
    while in_any_lane(distance < 0) & (pushes < MOST_PUSHES):
        _, distance, normal = _nearest(scene, point, time, DIM)
        point = chosen(distance < 0, moved(point, normal, 1e-3 * scene[4] - distance), point)
        pushed = chosen(distance < 0, normal, pushed)
        pushes += 1
    return point, distance, pushed


@triton.jit
def _slide(
    scene: tl.tuple, start: tl.tuple, move: tl.tuple, time: tl.tensor, duration: tl.tensor, DIM: tl.constexpr
) -> tl.tuple:
    fastest = tl.zeros((LANES,), tl.float64)
    for number in range(_most_solids(scene)):
        fastest = tl.maximum(fastest, length_of(_velocity_of(scene, scene[2] + number, time)))
    approach = length_of(move) + fastest * duration
    point, clearance, met = _pushed_out(scene, start, time, DIM)
    is_free = approach < 0.5 * clearance
    point = chosen(is_free, moved(point, move, 1.0), point)
    done = is_free.to(tl.float64)
    while in_any_lane(done < 1):
        going = done < 1
        stride = tl.where(approach > 0, tl.maximum(0.5 * clearance, scene[4]) / approach, 1.0)
        stride = tl.minimum(tl.maximum(stride, 1 / MOST_STRIDES), 1 - done)
        done += stride
        reached, clearance, normal = _pushed_out(scene, moved(point, move, stride), time + done * duration, DIM)
        point = chosen(going, reached, point)
        met = chosen(going & (length_of(normal) > 0), normal, met)
    return point, met


@triton.jit
def _bed(scene: tl.tuple, point: tl.tuple, time: tl.tensor, UP: tl.constexpr, DIM: tl.constexpr) -> tl.tuple:
    friction = tl.zeros((LANES,), tl.float64)
    height = friction + scene[4] * FAR
    found = zeros()
    for number in range(_most_solids(scene)):
        distance, gradient = _distance_to(scene, scene[2] + number, point, time, DIM)
        normal = _unit(gradient)
        nearer = (normal[UP] > STEEPEST_BED) & (distance / normal[UP] < height - 1e-4 * scene[4])
        height = tl.where(nearer, distance / normal[UP], height)
        friction = tl.where(nearer, tl.load(_row(scene, scene[2] + number) + FRICTION), friction)
        found = chosen(nearer, normal, found)
    return height, friction, found


@triton.jit(do_not_specialize=["count", "first_time", "frames"])
def surroundings(
    solids: tl.tensor, values: tl.tensor, spacing: tl.tensor, ranges: tl.tensor, points: tl.tensor, moves: tl.tensor,
    seen: tl.tensor, owners: tl.tensor, count: tl.tensor, first_time: tl.tensor, frames: tl.tensor,
    UP: tl.constexpr, DIM: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(count)
    scene = solids, values, tl.load(ranges + 2 * rows), tl.load(ranges + 2 * rows + 1), tl.load(spacing)
    time = tl.zeros((LANES,), tl.float64) + first_time
    point = read(points + rows * DIM, DIM)
    move = read(moves + rows * DIM, DIM)
    at = seen + rows * (5 + 5 * DIM)
    solid, distance, normal = _nearest(scene, point, time, DIM)
    tl.store(owners + rows, solid)
    tl.store(at, tl.minimum(distance, scene[4] * FAR))
    tl.store(at + 2, tl.where(solid < scene[3], tl.load(_row(scene, solid) + FRICTION), 0.0))
    write(at + 3, normal, DIM)
    write(at + 3 + 2 * DIM, _velocity_of(scene, solid, time), DIM)
    reached, _met = _slide(scene, point, move, time, frames, DIM)
    solid, distance, normal = _nearest(scene, reached, time + frames, DIM)
    tl.store(at + 1, tl.minimum(distance, scene[4] * FAR))
    write(at + 3 + DIM, normal, DIM)
    write(at + 3 + 3 * DIM, moved(reached, moved(point, move, 1.0), -1.0), DIM)
    height, friction, normal = _bed(scene, point, time, UP, DIM)
    tl.store(at + 3 + 4 * DIM, height)
    tl.store(at + 4 + 4 * DIM, friction)
    write(at + 5 + 4 * DIM, normal, DIM)


@triton.jit(do_not_specialize=["count", "first_time", "frames"])
def pushes(
    solids: tl.tensor, values: tl.tensor, spacing: tl.tensor, ranges: tl.tensor, start: tl.tensor, path: tl.tensor,
    lifts: tl.tensor, normals: tl.tensor, count: tl.tensor, first_time: tl.tensor, frames: tl.tensor,
    DIM: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(count)
    scene = solids, values, tl.load(ranges + 2 * rows), tl.load(ranges + 2 * rows + 1), tl.load(spacing)
    time = tl.zeros((LANES,), tl.float64) + first_time
    point = read(start + rows * DIM, DIM)
    lift = zeros()
    at = rows * DIM
    for frame in range(frames):
        goal = read(path + at, DIM)
        reached, met = _slide(scene, moved(point, lift, 1.0), moved(goal, point, -1.0), time + frame, 1.0, DIM)
        lift = chosen(length_of(met) > 0, moved(reached, goal, -1.0), lift)
        write(lifts + at, lift, DIM)
        write(normals + at, met, DIM)
        point = goal
        at += count * DIM
