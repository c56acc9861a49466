"""The backward pass of a `Job`."""

from functools import cache
from typing import Any

import numpy as np

from gns_kan.nn.kernels.tiles.job import (
    ACTIVATED,
    GRADIENTS,
    SLOPES,
    Room,
    clear,
    clear_padding,
    fetch_later,
    first_row,
    input_tile,
    job_at,
    layer_of,
    room_of,
    rows_at,
    rows_from,
    tile_in,
)
from gns_kan.nn.kernels.tiles.layout import ROWS, PackedLayer, padded, stride_for
from gns_kan.nn.kernels.tiles.rows import (
    activate_with_slopes,
    add_column_sums,
    add_rows,
    in_order,
    multiply,
    normalise_backward,
)
from gns_kan.nn.kernels.tiles.splines import add_spline_gradients
from gns_kan.runtime.numba_compiling import part_of_kernel, versioned
from gns_kan.runtime.numba_matrix import LANES, Matrix, product
from gns_kan.runtime.numba_threads import kernel_for_threads
from gns_kan.runtime.simd import floats_at, load, shifted, store


@cache
def backward_kernel(has_splines: bool) -> Any:
    """For KANs, or for MLPs, which need not wait for the splines to compile."""

    def backward(numbers: Any, part: int) -> None:
        job = job_at(numbers, 0)
        room = room_of(job, part)
        zeros = in_order(room.zeros)
        grad_weights = shifted(floats_at(job.grad_weights), part * job.weights_size)
        clear(grad_weights, job.weights_size)
        all_weights = floats_at(job.weights), floats_at(job.backward_weights), grad_weights
        hidden = padded(layer_of(job, 0).outputs)
        grad_projected = shifted(floats_at(job.projected), part * job.nodes * 2 * hidden)
        clear(grad_projected, job.nodes * 2 * hidden)
        last = layer_of(job, job.depth - 1)
        width = last.outputs
        end = first_row(job, part + 1)
        for top in range(first_row(job, part), end, ROWS):
            rows = min(ROWS, end - top)
            saved = shifted(floats_at(job.saved), top * job.saved_width)
            fetch_later(room, 0, job.saved, top + rows, job.saved_width, 2 * job.work)
            fetch_later(room, 1, job.x, top + rows, job.width, 2 * job.work)
            fetch_later(room, 2, job.out, top + rows, width, 2 * job.work)
            fetch_later(room, 3, job.grad_x, top, job.width, 2 * job.work)
            grad_out = rows_from(job.out, top, width) if job.out else zeros
            grad_sums = rows_at(floats_at(job.aggregated), width, job.receivers, top) if job.aggregated else zeros
            grad = tile_in(room, GRADIENTS + job.depth % 2, stride_for(width))
            clear_padding(grad, room.zeros, rows, width)
            add_rows(in_order(grad), grad_out, grad_sums, rows, width)
            if job.norm:
                standard = Matrix(shifted(saved, last.saved * rows), padded(width))
                scales = shifted(floats_at(job.saved), job.rows * job.saved_width + top)
                norm = shifted(floats_at(job.weights), job.norm)
                normalise_backward(grad, standard, scales, norm, shifted(grad_weights, job.norm), rows, width)
            for number in range(job.depth - 1, -1, -1):
                layer = layer_of(job, number)
                inputs = layer.inputs
                if number:
                    x = Matrix(shifted(saved, layer_of(job, number - 1).saved * rows), padded(inputs))
                else:
                    x = input_tile(job, room, inputs, top, rows)
                    if job.projected:
                        as_receiver = rows_at(grad_projected, 2 * hidden, job.receivers, top)
                        as_sender = rows_at(shifted(grad_projected, hidden), 2 * hidden, job.senders, top)
                        add_rows(as_receiver, as_receiver, in_order(grad), rows, hidden)
                        add_rows(as_sender, as_sender, in_order(grad), rows, hidden)
                grad_x = room.zeros
                if number or job.grad_x:
                    grad_x = tile_in(room, GRADIENTS + number % 2, stride_for(inputs))
                _product_backward(grad_x, grad, x, layer, all_weights, room, rows)
                if has_splines:
                    add_spline_gradients(grad_x, grad, x, layer, all_weights, room.table, rows)
                grad = grad_x
            if job.grad_x:
                left = layer_of(job, 0).inputs - job.width
                if left:
                    add_rows(rows_from(job.grad_before, top, left), in_order(grad), zeros, rows, left)
                own = in_order(Matrix(shifted(grad.data, left), grad.stride))
                skipped = grad_out if job.residual else zeros
                add_rows(rows_from(job.grad_x, top, job.width), own, skipped, rows, job.width)

    return kernel_for_threads(versioned(backward))


@part_of_kernel
def _product_backward(
    grad_x: Matrix, grad: Matrix, x: Matrix, layer: PackedLayer, all_weights: Any, room: Room, rows: int
) -> None:
    """Of `activation(x) @ weight + bias`: add to the weights' gradient, and fill `grad_x` unless its stride is 0."""
    _, backward_weights, grad_weights = all_weights
    inputs = layer.inputs
    outputs = layer.outputs
    activated = x
    slopes = tile_in(room, SLOPES, x.stride)
    if layer.activation:
        activated = tile_in(room, ACTIVATED, x.stride)
        activate_with_slopes(activated.data, slopes.data, x.data, layer.activation, rows * x.stride)
    sums = Matrix(shifted(grad_weights, layer.weight), stride_for(outputs))
    product(sums, sums, activated, np.bool_(True), grad, inputs, rows, padded(outputs), room.ahead)
    if layer.has_bias:
        add_column_sums(shifted(sums.data, inputs * sums.stride), grad, rows, outputs)
    if grad_x.stride:
        transposed = Matrix(shifted(backward_weights, layer.transposed), stride_for(inputs))
        product(grad_x, room.zeros, grad, np.bool_(False), transposed, rows, outputs, padded(inputs), room.ahead)
        if layer.activation:
            multiply(grad_x, slopes, rows, inputs)


@part_of_kernel
def _sum_share(address: int, size: int, parts: int, part: int) -> None:
    """Add to the first of `parts` arrays the others, over this `part` of their `size`."""
    sums = floats_at(address)
    for at in range(size // LANES * part // parts * LANES, size // LANES * (part + 1) // parts * LANES, LANES):
        value = load(sums, at, LANES)
        for other in range(1, parts):
            value = value + load(sums, other * size + at, LANES)
        store(sums, at, value)


@cache
def summing_kernel() -> Any:
    """After the backward pass on several threads, adds the others' gradients to those of the first."""

    def add_up(numbers: Any, part: int) -> None:
        job = job_at(numbers, 0)
        _sum_share(job.grad_weights, job.weights_size, job.parts, part)
        _sum_share(job.projected, job.nodes * 2 * padded(layer_of(job, 0).outputs), job.parts, part)

    return kernel_for_threads(versioned(add_up))
