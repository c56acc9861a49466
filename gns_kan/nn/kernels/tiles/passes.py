"""The forward and the backward pass of a packed network, with what surrounds it in a graph network.

For a row `k`, with what a `Job` lacks left out:

    y = norm(layers([before[k], x[k]])), where projected[receivers[k], :width] + projected[senders[k], width:]
        is added to the first layer's output
    out[k] = y + x[k], or y alone without `residual`
    aggregated[receivers[k]] += y

Each thread takes a run of rows. Runs end where the receiver changes, so no two threads add to the same row.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from gns_kan.nn.kernels.tiles.layout import ROWS, TABLE_WIDTH, TILES, padded, stride_for
from gns_kan.nn.kernels.tiles.matrix import LANES, Matrix, part_of_kernel, product
from gns_kan.nn.kernels.tiles.rows import Picked, activate, add_rows, in_order, multiply, normalise, normalise_backward
from gns_kan.nn.kernels.tiles.splines import add_spline_gradients, add_splines
from gns_kan.runtime.simd import floats_at, integers_at, item, load, shifted, store



class Job(NamedTuple):
    """Sizes, and the addresses of contiguous tensors. 0 stands for one that is not there."""

    rows: int
    parts: int
    """One for each thread."""
    scratch: int
    """[parts, scratch_size]."""
    scratch_size: int
    weights: int
    weights_size: int
    norm: int
    """Its offset among the weights."""
    saved_width: int
    widest: int
    x: int
    width: int
    """Of `x`."""
    before: int
    residual: int
    nodes: int
    senders: int
    receivers: int
    saved: int
    """[rows * (saved_width + 1)]: each tile's outputs of all layers, and then each row's scale in the norm."""
    out: int
    """[rows, outputs]. It may be `x`. In the backward pass this is its gradient, and so are the next two."""
    aggregated: int
    """[nodes, outputs]."""
    projected: int
    """[nodes, twice the first layer's padded outputs]. Each thread has a gradient of its own."""


class BackwardJob(NamedTuple):
    """Further addresses. Each thread has a gradient of its own for the weights, and the first ends as their sum."""

    weights: int
    """Transposed, and the splines' differences."""
    grad_weights: int
    """[parts, weights_size]."""
    grad_x: int
    grad_before: int


class _Room(NamedTuple):
    tiles: Any
    tile_size: int
    zeros: Matrix
    table: Any
    saved: Any


@part_of_kernel
def _clear(data: Any, count: int) -> None:
    for at in range(count):
        store(data, at, np.float32(0))


@part_of_kernel
def _room(job: Job, part: int) -> _Room:
    tiles = shifted(floats_at(job.scratch), part * job.scratch_size)
    stride = job.widest + LANES
    zeros = shifted(tiles, TILES * ROWS * stride)
    _clear(zeros, stride)
    return _Room(tiles, ROWS * stride, Matrix(zeros, 0), shifted(zeros, stride), shifted(zeros, stride + ROWS * TABLE_WIDTH))


@part_of_kernel
def _tile(room: _Room, number: int, width: int) -> Matrix:
    """With room for one more column."""
    return Matrix(shifted(room.tiles, number * room.tile_size), padded(width) + LANES)


@part_of_kernel
def _rows_from(address: int, top: int, width: int) -> Picked:
    return in_order(Matrix(shifted(floats_at(address), top * width), width))


@part_of_kernel
def _rows_at(data: Any, stride: int, numbers: int, top: int) -> Picked:
    return Picked(data, stride, shifted(integers_at(numbers), top))


@part_of_kernel
def _clear_padding(tile: Matrix, zeros: Matrix, rows: int, width: int) -> None:
    for row in range(rows if width % LANES else 0):
        store(tile.data, row * tile.stride + padded(width) - LANES, load(zeros.data, 0, LANES))


@part_of_kernel
def _read_inputs(tile: Matrix, job: Job, inputs: int, zeros: Matrix, top: int, rows: int) -> None:
    _clear_padding(tile, zeros, rows, inputs)
    left = inputs - job.width
    if left:
        add_rows(in_order(tile), _rows_from(job.before, top, left), in_order(zeros), rows, left)
    target = in_order(Matrix(shifted(tile.data, left), tile.stride))
    add_rows(target, _rows_from(job.x, top, job.width), in_order(zeros), rows, job.width)


@part_of_kernel
def _first_row(job: Job, part: int) -> int:
    row = job.rows * part // job.parts
    receivers = integers_at(job.receivers)
    while job.receivers and 0 < row < job.rows and item(receivers, row) == item(receivers, row - 1):
        row += 1
    return row


@part_of_kernel
def _forward_part(job: Job, layers: np.ndarray, epsilon: float, part: int) -> None:
    room = _room(job, part)
    weights = floats_at(job.weights)
    width = layers[len(layers) - 1].outputs
    end = _first_row(job, part + 1)
    for top in range(_first_row(job, part), end, ROWS):
        rows = min(ROWS, end - top)
        saved = room.saved
        scales = shifted(saved, ROWS * job.saved_width)
        if job.saved:
            saved = shifted(floats_at(job.saved), top * job.saved_width)
            scales = shifted(floats_at(job.saved), job.rows * job.saved_width + top)
        x = _tile(room, 0, layers[0].inputs)
        _read_inputs(x, job, layers[0].inputs, room.zeros, top, rows)
        for number in range(len(layers)):
            layer = layers[number]
            columns = padded(layer.outputs)
            y = Matrix(shifted(saved, layer.saved * rows), columns)
            weight = Matrix(shifted(weights, layer.weight), stride_for(layer.outputs))
            start = Matrix(shifted(weight.data, layer.inputs * weight.stride), 0)
            if job.projected and number == 0:
                start = _tile(room, 2, columns)
                as_receiver = _rows_at(floats_at(job.projected), 2 * columns, job.receivers, top)
                as_sender = _rows_at(shifted(as_receiver.data, columns), 2 * columns, job.senders, top)
                add_rows(in_order(start), as_receiver, as_sender, rows, columns)
            activated = x
            if layer.activation:
                activated = _tile(room, 1, layer.inputs)
                activate(activated, room.zeros, x, layer.activation, rows, layer.inputs)
            product(y, start, activated, False, weight, rows, layer.inputs, columns)
            if layer.count:
                add_splines(y, x, layer, weights, room.table, rows)
            x = y
        if job.norm:
            y = _tile(room, 1, width)
            normalise(y, x, scales, shifted(weights, job.norm), epsilon, rows, width)
            x = y
        if job.out:
            skipped = _rows_from(job.x, top, width) if job.residual else in_order(room.zeros)
            add_rows(_rows_from(job.out, top, width), in_order(x), skipped, rows, width)
        if job.aggregated:
            sums = _rows_at(floats_at(job.aggregated), width, job.receivers, top)
            add_rows(sums, sums, in_order(x), rows, width)


@part_of_kernel
def _backward_part(job: Job, back: BackwardJob, layers: np.ndarray, part: int) -> None:
    room = _room(job, part)
    zeros = in_order(room.zeros)
    backward_weights = floats_at(back.weights)
    grad_weights = shifted(floats_at(back.grad_weights), part * job.weights_size)
    _clear(grad_weights, job.weights_size)
    hidden = padded(layers[0].outputs)
    grad_projected = shifted(floats_at(job.projected), part * job.nodes * 2 * hidden)
    _clear(grad_projected, job.nodes * 2 * hidden)
    last = layers[len(layers) - 1]
    width = last.outputs
    end = _first_row(job, part + 1)
    for top in range(_first_row(job, part), end, ROWS):
        rows = min(ROWS, end - top)
        saved = shifted(floats_at(job.saved), top * job.saved_width)
        grad_out = _rows_from(job.out, top, width) if job.out else zeros
        grad_sums = _rows_at(floats_at(job.aggregated), width, job.receivers, top) if job.aggregated else zeros
        grad = _tile(room, 3 + len(layers) % 2, width)
        _clear_padding(grad, room.zeros, rows, width)
        add_rows(in_order(grad), grad_out, grad_sums, rows, width)
        if job.norm:
            standard = Matrix(shifted(saved, last.saved * rows), padded(width))
            scales = shifted(floats_at(job.saved), job.rows * job.saved_width + top)
            norm = shifted(floats_at(job.weights), job.norm)
            normalise_backward(grad, standard, scales, norm, shifted(grad_weights, job.norm), rows, width)
        for number in range(len(layers) - 1, -1, -1):
            layer = layers[number]
            inputs = layer.inputs
            if number:
                x = Matrix(shifted(saved, layers[number - 1].saved * rows), padded(inputs))
            else:
                x = _tile(room, 0, inputs)
                _read_inputs(x, job, inputs, room.zeros, top, rows)
                if job.projected:
                    as_receiver = _rows_at(grad_projected, 2 * hidden, job.receivers, top)
                    as_sender = _rows_at(shifted(grad_projected, hidden), 2 * hidden, job.senders, top)
                    add_rows(as_receiver, as_receiver, in_order(grad), rows, hidden)
                    add_rows(as_sender, as_sender, in_order(grad), rows, hidden)
            activated = x
            slopes = _tile(room, 2, inputs)
            if layer.activation:
                activated = _tile(room, 1, inputs)
                activate(activated, slopes, x, layer.activation, rows, inputs)
            for row in range(rows):  # the bias is the weight of a further input that is always 1
                store(activated.data, row * activated.stride + inputs, np.float32(1))
            grad_weight = Matrix(shifted(grad_weights, layer.weight), stride_for(layer.outputs))
            product(grad_weight, grad_weight, activated, True, grad, inputs + 1, rows, padded(layer.outputs))
            grad_x = _tile(room, 3 + number % 2, inputs)
            if number or back.grad_x:
                transposed = Matrix(shifted(backward_weights, layer.transposed), stride_for(inputs))
                product(grad_x, room.zeros, grad, False, transposed, rows, layer.outputs, padded(inputs))
                if layer.activation:
                    multiply(grad_x, slopes, rows, inputs)
            if layer.count:
                add_spline_gradients(grad_x, grad, x, layer, backward_weights, grad_weights, room.table, rows)
            grad = grad_x
        if back.grad_x:
            left = layers[0].inputs - job.width
            if left:
                add_rows(_rows_from(back.grad_before, top, left), in_order(grad), zeros, rows, left)
            own = in_order(Matrix(shifted(grad.data, left), grad.stride))
            add_rows(_rows_from(back.grad_x, top, job.width), own, grad_out if job.residual else zeros, rows, job.width)


@part_of_kernel
def _sum_share(address: int, size: int, parts: int, part: int) -> None:
    """Add to the first of `parts` arrays the others, over this `part` of their `size`."""
    sums = floats_at(address)
    for at in range(size // LANES * part // parts * LANES, size // LANES * (part + 1) // parts * LANES, LANES):
        value = load(sums, at, LANES)
        for other in range(1, parts):
            value = value + load(sums, other * size + at, LANES)
        store(sums, at, value)


@part_of_kernel
def _sum_parts(job: Job, back: BackwardJob, layers: np.ndarray, part: int) -> None:
    _sum_share(back.grad_weights, job.weights_size, job.parts, part)
    _sum_share(job.projected, job.nodes * 2 * padded(layers[0].outputs), job.parts, part)


@njit(cache=True, nogil=True, parallel=True)
def forward(job: Job, layers: np.ndarray, epsilon: float) -> None:
    if job.parts == 1:  # the thread pool is not entered, as it cannot be in a forked worker
        return _forward_part(job, layers, epsilon, job.parts - 1)
    for part in prange(job.parts):
        _forward_part(job, layers, epsilon, np.int64(part))


@njit(cache=True, nogil=True, parallel=True)
def backward(job: Job, back: BackwardJob, layers: np.ndarray) -> None:
    if job.parts == 1:
        return _backward_part(job, back, layers, job.parts - 1)
    for part in prange(job.parts):
        _backward_part(job, back, layers, np.int64(part))
    for part in prange(job.parts):
        _sum_parts(job, back, layers, np.int64(part))


@njit(cache=True, nogil=True, _nrt=False)
def check_edges(senders: int, receivers: int, edges: int, nodes: int) -> tuple[bool, bool]:
    """Whether all edges are among the nodes, and whether they are sorted by receiver."""
    valid = ordered = True
    previous = 0
    for edge in range(edges):
        sender = item(integers_at(senders), edge)
        receiver = item(integers_at(receivers), edge)
        valid &= (np.uint64(sender) < np.uint64(nodes)) & (np.uint64(receiver) < np.uint64(nodes))
        ordered &= receiver >= previous
        previous = receiver
    return valid, ordered
