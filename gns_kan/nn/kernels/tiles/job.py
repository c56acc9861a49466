"""What a pass of a packed network is given, and the room that each of its threads works in.

The forward pass computes this for each row `k`, with what a `Job` lacks left out:

    y = norm(layers([before[k], x[k]])), where projected[receivers[k], :width] + projected[senders[k], width:]
        is added to the first layer's output
    out[k] = y + x[k], or y alone without `residual`
    aggregated[receivers[k]] += y

Each thread takes a run of rows. Runs end where the receiver changes, so no two threads add to the same row.
"""

from typing import Any, NamedTuple

import numpy as np

from gns_kan.nn.kernels.tiles.layout import ROWS, TILES, PackedLayer, layer_at, padded
from gns_kan.nn.kernels.tiles.rows import RUN, Picked, add_rows, in_order
from gns_kan.runtime.numba_compiling import kernel, part_of_kernel
from gns_kan.runtime.numba_matrix import LANES, STREAMS, Matrix
from gns_kan.runtime.simd import floats_at, integers_at, item, load, shifted, store, tuple_reader


class Job(NamedTuple):
    """Sizes, and the addresses of contiguous tensors. 0 stands for one that is not there."""

    rows: int
    parts: int
    """One for each thread."""
    scratch: int
    """[parts, scratch_size]."""
    scratch_size: int
    layers: int
    depth: int
    """Their number."""
    weights: int
    weights_size: int
    norm: int
    """Its offset among the weights."""
    saved_width: int
    """This and the next two are the `Layout`'s."""
    widest: int
    work: int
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
    backward_weights: int = 0
    grad_weights: int = 0
    """[parts, weights_size]."""
    grad_x: int = 0
    grad_before: int = 0


job_at = tuple_reader(Job)


@part_of_kernel
def layer_of(job: Job, number: int) -> PackedLayer:
    return layer_at(integers_at(job.layers), number)


class Room(NamedTuple):
    """A thread's part of the scratch memory."""

    tiles: Any
    tile_size: int
    zeros: Matrix
    saved: Any
    """For one tile, where the job saves nothing."""
    table: Any
    """Of splines."""
    ahead: Any
    """See `product`."""


# What the tiles hold. Gradients take turns in the last two.
INPUT = 0
ACTIVATED = 1
GATHERED = SLOPES = 2
GRADIENTS = 3


@part_of_kernel
def clear(data: Any, count: int) -> None:
    for at in range(count):
        store(data, at, np.float32(0))


@part_of_kernel
def room_of(job: Job, part: int) -> Room:
    tiles = shifted(floats_at(job.scratch), part * job.scratch_size)
    stride = job.widest + LANES
    zeros = shifted(tiles, TILES * ROWS * stride)
    clear(zeros, stride)
    saved = shifted(zeros, stride)
    ahead = integers_at(job.scratch + 4 * (part + 1) * job.scratch_size - 16 * STREAMS)
    return Room(tiles, ROWS * stride, Matrix(zeros, 0), saved, shifted(saved, ROWS * (job.saved_width + 1)), ahead)


@part_of_kernel
def fetch_later(room: Room, stream: int, address: int, top: int, width: int, work: int) -> None:
    """Have a tile of [rows, width] at `address` fetched during `work` multiplications for each row."""
    store(room.ahead, 2 * stream, address + 4 * top * width)
    store(room.ahead, 2 * stream + 1, (4 * width << 16) // work if address else 0)


@part_of_kernel
def tile_in(room: Room, number: int, stride: int) -> Matrix:
    return Matrix(shifted(room.tiles, number * room.tile_size), stride)


@part_of_kernel
def rows_from(address: int, top: int, width: int) -> Picked:
    """Those from row `top` on, of the matrix at `address`."""
    return in_order(Matrix(shifted(floats_at(address), top * width), width))


@part_of_kernel
def rows_at(data: Any, stride: int, numbers: int, top: int) -> Picked:
    """Those whose numbers are listed at the address `numbers`, from place `top` on."""
    return Picked(data, stride, shifted(integers_at(numbers), top))


@part_of_kernel
def clear_padding(tile: Matrix, zeros: Matrix, rows: int, width: int) -> None:
    for row in range(rows if width % LANES else 0):
        store(tile.data, row * tile.stride + padded(width) - LANES, load(zeros.data, 0, LANES))


@part_of_kernel
def input_tile(job: Job, room: Room, inputs: int, top: int, rows: int) -> Matrix:
    """A tile of them. It is a copy, unless `x` is all of them and needs no padding."""
    if job.width == padded(inputs) and rows * inputs % RUN == 0:
        return Matrix(shifted(floats_at(job.x), top * inputs), inputs)
    tile = tile_in(room, INPUT, padded(inputs))
    zeros = room.zeros
    clear_padding(tile, zeros, rows, inputs)
    left = inputs - job.width
    if left:
        add_rows(in_order(tile), rows_from(job.before, top, left), in_order(zeros), rows, left)
    target = in_order(Matrix(shifted(tile.data, left), tile.stride))
    add_rows(target, rows_from(job.x, top, job.width), in_order(zeros), rows, job.width)
    return tile


@part_of_kernel
def first_row(job: Job, part: int) -> int:
    """Of that thread's run."""
    row = job.rows * part // job.parts
    receivers = integers_at(job.receivers)
    while job.receivers and 0 < row < job.rows and item(receivers, row) == item(receivers, row - 1):
        row += 1
    return row


@kernel
def check_edges(senders: int, receivers: int, edges: int, nodes: int) -> tuple[bool, bool]:
    """Whether all edges are among the nodes, and whether they are sorted by receiver."""
    valid = ordered = True
    previous = 0
    for edge in range(edges):
        sender = item(integers_at(senders), edge)
        receiver = item(integers_at(receivers), edge)
        valid &= (min(sender, receiver) >= 0) & (max(sender, receiver) < nodes)
        ordered &= receiver >= previous
        previous = receiver
    return valid, ordered
