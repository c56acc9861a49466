"""`soap`'s step in float32 on a CPU, in Numba. All the work on a parameter is done while it is in the cache."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.runtime.numba_compiling import part_of_kernel, versioned
from gns_kan.runtime.numba_matrix import LANES, Matrix, product
from gns_kan.runtime.numba_threads import kernel_for_threads, run_parts, share_among_threads
from gns_kan.runtime.simd import floats_at, integers_at, item, shifted, store, tuple_reader

LONGEST_AXIS = 512
"""Beyond it, torch's products are the faster."""
LEAST_WORK = 2**13
"""The fewest weights that are worth a thread."""


class Stack(NamedTuple):
    """Parameters of one shape, with their state."""

    parameters: list[Tensor]
    mean: Tensor
    square: Tensor
    bases: list[Tensor]
    """For each axis; or none, for vectors."""
    covariances: list[Tensor]
    rates: tuple[float, float, float, float]
    """The step's size, one less each of the two betas, and epsilon."""


# What the kernel reads: sizes, and the addresses of contiguous tensors.
class _Job(NamedTuple):
    parts: int
    stacks: int
    table: int
    """The stacks' `_Entry`, each followed by an `_Axis` for each axis and a `_Weight` for each parameter."""
    rates: int
    scratch: int
    room: int
    """A thread has three arrays of this size to work in."""


class _Entry(NamedTuple):
    axes: int
    parameters: int
    size: int
    mean: int
    square: int


class _Axis(NamedTuple):
    length: int
    basis: int
    covariance: int


class _Weight(NamedTuple):
    values: int
    grad: int


_job_at, _entry_at, _axis_at, _weight_at = map(tuple_reader, (_Job, _Entry, _Axis, _Weight))


def covers(parameters: list[Any]) -> bool:
    if max(parameters[0].shape, default=1) > LONGEST_AXIS or not parameters[0].numel():
        return False
    tensors = [*parameters, *[parameter.grad for parameter in parameters]]
    return all(tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous() for tensor in tensors)


def step(stacks: list[Stack]) -> None:
    """Add the gradients to the averages, and change the parameters."""
    numbers: list[int] = []
    weights = room = 0
    for parameters, mean, square, bases, covariances, _ in stacks:
        shape = parameters[0].shape
        size = math.prod(shape)
        expected = [(len(parameters), *shape)] * 2 + [
            (len(parameters), length, length) for length in shape[: len(bases)]
        ] * 2
        if [tensor.shape for tensor in (mean, square, *bases, *covariances)] != expected:
            raise ValueError(f"SOAP's state does not fit its {len(parameters)} parameters of shape {list(shape)}")
        weights += size * len(parameters)
        room = max(room, size, max(shape, default=1) ** 2)
        numbers += _Entry(len(bases), len(parameters), size, mean.data_ptr(), square.data_ptr())
        for length, basis, covariance in zip(shape, bases, covariances, strict=False):
            numbers += _Axis(length, basis.data_ptr(), covariance.data_ptr())
        for parameter in parameters:
            numbers += parameter.data_ptr(), parameter.grad.data_ptr()  # type: ignore[union-attr]
    parts = share_among_threads(weights // LEAST_WORK)
    room = (room // LANES + 2) * LANES  # products run up to a vector past the end
    table = np.array(numbers, np.int64)
    rates = np.array([stack.rates for stack in stacks], np.float32)
    scratch = torch.zeros(parts * 3 * room + LONGEST_AXIS, dtype=torch.float32, device="cpu")
    job = _Job(parts, len(stacks), table.ctypes.data, rates.ctypes.data, scratch.data_ptr(), room)
    run_parts(_kernel(), job, parts)
    torch.autograd.graph.increment_version([parameter for stack in stacks for parameter in stack.parameters])


@part_of_kernel
def _transpose(target: Any, source: Any, rows: int, columns: int) -> None:
    """Of [rows, columns]."""
    for top in range(0, rows, LANES):
        for column in range(columns):
            for row in range(top, min(rows, top + LANES)):
                store(target, column * rows + row, item(source, row * columns + column))


@part_of_kernel
def _copy(target: Any, source: Any, count: int) -> None:
    for at in range(count):
        store(target, at, item(source, at))


@part_of_kernel
def _product(target: Any, a: Any, b: Any, zeros: Any, depth: int, rows: int, columns: int) -> None:
    """`a.T @ b`, for [depth, rows] and [depth, columns].

    Columns short of a whole vector come first. They spill into the next row, which is then written over.
    """
    whole = columns - columns % LANES
    for left, width in ((whole, LANES * (whole < columns)), (0 * whole, whole)):
        c = Matrix(shifted(target, left), columns)
        factors = Matrix(shifted(b, left), columns)
        product(c, Matrix(zeros, 0), Matrix(a, rows), np.bool_(True), factors, rows, depth, width, None)


@part_of_kernel
def _rotate(x: Any, spare: Any, matrix: Any, zeros: Any, axes: Any, entry: _Entry, member: int, back: bool) -> Any:
    """Returns `x` and `spare`, with the one that holds the result first. See `soap._transform`."""
    for number in range(entry.axes):
        length, basis, _ = _axis_at(axes, number)
        source = shifted(floats_at(basis), member * length * length)
        if back:
            _transpose(matrix, source, length, length)
        else:
            _copy(matrix, source, length * length)  # which may be read past its end
        _product(spare, x, matrix, zeros, length, entry.size // length, length)
        x, spare = spare, x
    return x, spare


@part_of_kernel
def _update(entry: _Entry, axes: Any, member: int, weight: _Weight, rates: Any, work: Any) -> None:
    x, spare, matrix, zeros = work
    size = entry.size
    step_size = item(rates, 0)
    mean_rate = item(rates, 1)
    square_rate = item(rates, 2)
    epsilon = item(rates, 3)
    _copy(x, floats_at(weight.grad), size)
    for number in range(entry.axes):  # each transposition moves an axis to the end, so all come round
        length, _, address = _axis_at(axes, number)
        _transpose(spare, x, length, size // length)
        x, spare = spare, x
        _product(matrix, x, x, zeros, size // length, length, length)
        covariance = shifted(floats_at(address), member * length * length)
        for at in range(length * length):
            store(covariance, at, item(covariance, at) + square_rate * (item(matrix, at) - item(covariance, at)))
    x, spare = _rotate(x, spare, matrix, zeros, axes, entry, member, np.bool_(False))
    means = shifted(floats_at(entry.mean), member * size)
    squares = shifted(floats_at(entry.square), member * size)
    for at in range(size):
        rotated = item(x, at)
        mean = item(means, at) + mean_rate * (rotated - item(means, at))
        square = item(squares, at) + square_rate * (rotated * rotated - item(squares, at))
        store(means, at, mean)
        store(squares, at, square)
        store(x, at, mean / (math.sqrt(square) + epsilon))
    x, spare = _rotate(x, spare, matrix, zeros, axes, entry, member, np.bool_(True))
    values = floats_at(weight.values)
    for at in range(size):
        store(values, at, item(values, at) - step_size * item(x, at))


@cache
def _kernel() -> Any:
    def update_all(numbers: Any, part: int) -> None:
        job = _job_at(numbers, 0)
        own = shifted(floats_at(job.scratch), part * 3 * job.room)
        zeros = shifted(floats_at(job.scratch), job.parts * 3 * job.room)
        work = own, shifted(own, job.room), shifted(own, 2 * job.room), zeros
        table = integers_at(job.table)
        dealt = 0
        for stack in range(job.stacks):
            entry = _entry_at(table, 0)
            axes = shifted(table, len(entry))
            weights = shifted(axes, 3 * entry.axes)
            table = shifted(weights, 2 * entry.parameters)
            rates = shifted(floats_at(job.rates), 4 * stack)
            for member in range(entry.parameters):
                if dealt % job.parts == part:
                    _update(entry, axes, member, _weight_at(weights, member), rates, work)
                dealt += 1

    return kernel_for_threads(versioned(update_all))
