"""Pushing particles out of a box, a line or a polygon on a GPU, in Triton, as `Contacts` does on the host.

Each of these shapes is a chain of segments, as seen along a prism's axis if it has one.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gns_kan.boundary.gpu_boundary import launch
from gns_kan.boundary.kernels_triton import chosen, dot, in_any_lane, length_of, moved, own_rows, read, write, zeros
from gns_kan.model.solid_boundary import push_gradient
from gns_kan.scene.shapes import Box, Line, Polygon


class GpuContacts:
    """The arguments are those of `Contacts`. The host never waits for it."""

    def __init__(self, shape: Box | Line | Polygon, allowed: float, concerned: Tensor) -> None:
        if isinstance(shape, Box):
            shape = _as_polygon(shape)
        self._is_closed = isinstance(shape, Polygon)
        self._axis = -1
        radius = 0.0
        ends = [0.0, 0.0]
        if isinstance(shape, Line):
            corners = shape.corners
            radius = shape.radius
        else:
            corners = np.concatenate([shape.corners, shape.corners[:1]])
            if shape.depth:
                self._axis = int(shape.depth[0])
                ends = list(shape.depth[1:])
        corners = np.pad(corners, [(0, 0), (0, 3 - corners.shape[1])])
        self._corners = torch.tensor(corners, dtype=torch.float64, device=concerned.device)
        self._lengths = self._corners.new_tensor([allowed, radius, *ends])
        self._concerned = concerned

    def pushed_out(self, positions: Tensor, ids: Tensor, shifts: Tensor) -> Tensor:
        relative = (positions - shifts[:, None]).contiguous()
        lifts = torch.empty_like(relative)
        normals = torch.empty_like(relative)
        frames, count, dim = relative.shape
        tensors = self._corners, self._lengths, self._concerned.index_select(0, ids), relative.detach(), lifts, normals
        launch(_pushes, ids, *tensors, len(self._corners) - 1, count, frames, self._is_closed, self._axis, dim)
        if relative.requires_grad:
            lifts = lifts + push_gradient(relative, normals)
        return positions + lifts.to(positions)


def _as_polygon(box: Box) -> Polygon:
    (left, bottom, *near), (right, top, *far) = box.span().tolist()
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
    return Polygon(corners, (2, near[0], far[0]) if near else None)


@triton.jit
def _distance(shape: tl.tuple, point: tl.tuple, CLOSED: tl.constexpr, AXIS: tl.constexpr) -> tl.tensor:
    """`shape` has the corners, the number of segments, the radius around them, and the two ends of a prism."""
    flat = point
    if AXIS >= 0:
        flat = point[1 if AXIS == 0 else 0], point[1 if AXIS == 2 else 2], tl.zeros_like(point[0])
    least = tl.zeros_like(point[0]) + float("inf")
    side = tl.zeros_like(point[0]) + 1
    for segment in range(shape[1]):
        start = read(shape[0] + 3 * segment, 3)
        end = read(shape[0] + 3 * segment + 3, 3)
        along = moved(end, start, -1.0)
        offset = moved(flat, start, -1.0)
        square = dot(along, along)
        share = tl.minimum(tl.maximum(dot(offset, along) / tl.where(square > 0, square, 1.0), 0.0), 1.0)
        across = moved(offset, along, -share)
        least = tl.minimum(least, dot(across, across))
        if CLOSED:  # a ray that goes up from a point inside crosses the ring an odd number of times
            passes = (start[0] > flat[0]) != (end[0] > flat[0])
            side = tl.where(passes & (offset[1] < offset[0] * along[1] / along[0]), -side, side)
    distance = side * tl.sqrt(least) - shape[2]
    if AXIS >= 0:
        beyond = tl.maximum(shape[3] - point[AXIS], point[AXIS] - shape[4])
        outside = length_of((tl.maximum(distance, 0.0), tl.maximum(beyond, 0.0), tl.zeros_like(beyond)))
        distance = outside + tl.minimum(tl.maximum(distance, beyond), 0.0)
    return distance


@triton.jit
def _normal(
    shape: tl.tuple, point: tl.tuple, step: tl.tensor, CLOSED: tl.constexpr, AXIS: tl.constexpr, DIM: tl.constexpr
) -> tl.tuple:
    """As `Shape.normals`."""
    slopes = zeros()
    for axis in range(DIM):
        along = tl.where(axis == 0, 1.0, 0.0), tl.where(axis == 1, 1.0, 0.0), tl.where(axis == 2, 1.0, 0.0)
        ahead = _distance(shape, moved(point, along, step), CLOSED, AXIS)
        behind = _distance(shape, moved(point, along, -step), CLOSED, AXIS)
        slopes = moved(slopes, along, ahead - behind)
    return moved(zeros(), slopes, 1 / tl.maximum(length_of(slopes), 1e-6 * step))


@triton.jit(do_not_specialize=["segments", "count", "frames"])
def _pushes(
    corners: tl.tensor, lengths: tl.tensor, concerned: tl.tensor, path: tl.tensor, lifts: tl.tensor, normals: tl.tensor,
    segments: tl.tensor, count: tl.tensor, frames: tl.tensor,
    CLOSED: tl.constexpr, AXIS: tl.constexpr, DIM: tl.constexpr,
) -> None:  # fmt: skip
    rows = own_rows(count)
    is_concerned = tl.load(concerned + rows) != 0
    allowed = tl.load(lengths)
    shape = corners, segments, tl.load(lengths + 1), tl.load(lengths + 2), tl.load(lengths + 3)
    lift = zeros()
    at = rows * DIM
    for _frame in range(frames):
        point = moved(read(path + at, DIM), lift, 1.0)
        excess = -_distance(shape, point, CLOSED, AXIS) - allowed
        too_deep = is_concerned & (excess > 0)
        normal = zeros()
        if in_any_lane(too_deep):
            normal = chosen(too_deep, _normal(shape, point, 1e-3 * allowed, CLOSED, AXIS, DIM), normal)
        lift = chosen(too_deep, moved(lift, normal, excess), lift)
        write(lifts + at, lift, DIM)
        write(normals + at, normal, DIM)
        at += count * DIM
