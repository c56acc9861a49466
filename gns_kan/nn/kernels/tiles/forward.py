"""The forward pass of a `Job`."""

from functools import cache
from typing import Any

import numpy as np

from gns_kan.nn.kernels.tiles.job import (
    ACTIVATED,
    GATHERED,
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
from gns_kan.nn.kernels.tiles.layout import ROWS, padded, stride_for
from gns_kan.nn.kernels.tiles.rows import activate, add_rows, in_order, normalise
from gns_kan.nn.kernels.tiles.splines import add_splines
from gns_kan.runtime.numba_compiling import versioned
from gns_kan.runtime.numba_matrix import Matrix, product
from gns_kan.runtime.numba_threads import kernel_for_threads
from gns_kan.runtime.simd import floats_at, shifted


@cache
def forward_kernel(has_splines: bool) -> Any:
    """For KANs, or for MLPs, which need not wait for the splines to compile."""

    def forward(numbers: Any, part: int) -> None:
        job = job_at(numbers, 0)
        room = room_of(job, part)
        weights = floats_at(job.weights)
        width = layer_of(job, job.depth - 1).outputs
        end = first_row(job, part + 1)
        for top in range(first_row(job, part), end, ROWS):
            rows = min(ROWS, end - top)
            fetch_later(room, 0, job.saved, top + rows, job.saved_width, job.work)
            fetch_later(room, 1, job.x, top + rows, job.width, job.work)
            fetch_later(room, 2, job.out if job.out != job.x else 0, top, width, job.work)
            fetch_later(room, 3, 0, top, width, job.work)
            saved = room.saved
            scales = shifted(saved, ROWS * job.saved_width)
            if job.saved:
                saved = shifted(floats_at(job.saved), top * job.saved_width)
                scales = shifted(floats_at(job.saved), job.rows * job.saved_width + top)
            x = input_tile(job, room, layer_of(job, 0).inputs, top, rows)
            for number in range(job.depth):
                layer = layer_of(job, number)
                columns = padded(layer.outputs)
                y = Matrix(shifted(saved, layer.saved * rows), columns)
                weight = Matrix(shifted(weights, layer.weight), stride_for(layer.outputs))
                start = Matrix(shifted(weight.data, layer.inputs * weight.stride), 0)
                if job.projected and number == 0:
                    start = tile_in(room, GATHERED, columns)
                    as_receiver = rows_at(floats_at(job.projected), 2 * columns, job.receivers, top)
                    as_sender = rows_at(shifted(as_receiver.data, columns), 2 * columns, job.senders, top)
                    add_rows(in_order(start), as_receiver, as_sender, rows, columns)
                activated = x
                if layer.activation:
                    activated = tile_in(room, ACTIVATED, x.stride)
                    activate(activated.data, x.data, layer.activation, rows * x.stride)
                product(y, start, activated, np.bool_(False), weight, rows, layer.inputs, columns, room.ahead)
                if has_splines:
                    add_splines(y, x, layer, weights, room.table, rows)
                x = y
            if job.norm:
                y = tile_in(room, ACTIVATED, x.stride)
                normalise(y, x, scales, shifted(weights, job.norm), rows, width)
                x = y
            if job.out:
                skipped = rows_from(job.x, top, width) if job.residual else in_order(room.zeros)
                add_rows(rows_from(job.out, top, width), in_order(x), skipped, rows, width)
            if job.aggregated:
                sums = rows_at(floats_at(job.aggregated), width, job.receivers, top)
                add_rows(sums, sums, in_order(x), rows, width)

    return kernel_for_threads(versioned(forward))
