"""Nested sparse grids: only the nodes around particles exist, so time and memory do not depend on the box.

This is the definition, in built-in operators, which exports and GPUs run. `grid_numba` builds the same on a CPU.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gns_kan.graph.radius import exporting

UNBOUNDED = {1: 2**30, 2: 2**22, 3: 2**15}
"""By dimension: the nodes after which an axis that is not periodic wraps round, so that a node's key fits 64 bits."""


class Grid(NamedTuple):
    """Each level has nodes twice as far apart as the one before. A node that is absent is its level's count of nodes.

    Corners and children are in the order of a [2] * dim array.
    """

    corners: Tensor
    """[particles, 2^dim]: the finest nodes around each particle."""
    neighbours: list[Tensor]
    """For each level, [nodes, 1 + 2 dim]: the node itself, then the one before and the one after it on each axis."""
    children: list[Tensor]
    """For each level but the first, [nodes, 2^dim]: its nodes on the level before."""
    places: list[Tensor]
    """For each level but the last, [nodes]: where it is in the flattened `children` of the next."""


def build_grid(cells: Tensor, sizes: Tensor, levels: int, batch: Tensor | None = None) -> Grid:
    """The grids of particles that lie in the given `cells`. On a GPU this waits for the device once.

    Args:
        cells: [dim, particles], whole numbers in any dtype. A cell lies between the node of its number and the next.
        sizes: [dim], the nodes after which each axis wraps round.
        batch: [particles], the scene of each, from 0 on. Scenes share no node.
    """
    if not torch.jit.is_scripting() and cells.is_cpu and not exporting():
        return _by_numba(cells, sizes, levels, batch)
    return grid_by_sorting(cells, sizes, levels, batch, padded=not cells.is_cpu and not exporting())


@torch.jit.unused
def _by_numba(cells: Tensor, sizes: Tensor, levels: int, batch: Tensor | None) -> Grid:
    from gns_kan.graph.grid_numba import build_tables

    scenes = None if batch is None else batch.long().numpy()
    corners, neighbours, children, places = build_tables(cells.numpy(), sizes.numpy(), levels, scenes)
    return Grid(
        corners=torch.from_numpy(corners),
        neighbours=list(map(torch.from_numpy, neighbours)),
        children=list(map(torch.from_numpy, children)),
        places=list(map(torch.from_numpy, places)),
    )


def grid_by_sorting(cells: Tensor, sizes: Tensor, levels: int, batch: Tensor | None, padded: bool) -> Grid:
    """`build_grid`. With `padded`, all tables have the length of the worst case until one look at the counts."""
    corners, neighbours, places, counts = _tables(cells, sizes, levels, batch, padded)
    if padded:
        lengths: list[int] = torch.stack(counts).tolist()
        neighbours = [table[: lengths[level]] for level, table in enumerate(neighbours)]
        places = [table[: lengths[level]] for level, table in enumerate(places)]
    return _with_children(corners, neighbours, places)


def padded_grid(cells: Tensor, sizes: Tensor, batch: Tensor | None, lengths: list[int]) -> tuple[Grid, Tensor]:
    """`build_grid` with no wait, in tables of the given `lengths`, and each level's count of nodes.

    The nodes that are left over have no particles and no neighbours, and their parent is the next level's last node.
    Unless each count is under its length the grid is wrong, though its indices are in range.
    """
    dim = cells.shape[0]
    corners, neighbours, places, counts = _tables(cells, sizes, len(lengths), batch, True)
    for level, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        rows = torch.arange(length, device=cells.device)
        used = rows < count
        sources = rows.clamp(max=len(neighbours[level]) - 1)
        others = neighbours[level].index_select(0, sources)[:, 1:]
        others = torch.where(used[:, None] & (others < count), others.clamp(max=length), length)
        neighbours[level] = torch.cat([rows[:, None], others], dim=1)
        if level < len(places):
            last = (lengths[level + 1] << dim) - 1
            places[level] = torch.where(used, places[level].index_select(0, sources).clamp(max=last), last)
    return _with_children(corners.clamp(max=lengths[0] - 1), neighbours, places), torch.stack(counts)


def _tables(
    cells: Tensor, sizes: Tensor, levels: int, batch: Tensor | None, padded: bool
) -> tuple[Tensor, list[Tensor], list[Tensor], list[Tensor]]:
    """A grid's corners, neighbours and places, and each level's count of nodes."""
    dim = cells.shape[0]
    shifts = torch.arange(dim - 1, -1, -1, device=cells.device)[:, None]  # of each axis's bit in a corner's number
    bits = torch.arange(1 << dim, device=cells.device) >> shifts & 1  # [dim, 2^dim]
    # A node's key is its number in a dense array [scenes, *sizes]. These are [levels, dim, 1].
    sizes = ((sizes - 1 >> torch.arange(levels, device=cells.device)[:, None]) + 1)[:, :, None]
    spans = sizes.flip(1).cumprod(1).flip(1)
    strides = spans // sizes
    returns = strides - spans  # from the last node of an axis to its first

    keys = (cells.long() % sizes[0] * strides[0]).sum(0)
    if batch is not None:
        keys = keys + batch * spans[0, 0]
    keys, cell_rows, _ = distinct(keys, padded)
    steps = torch.where(keys // strides[0] % sizes[0] + 1 < sizes[0], strides[0], returns[0])
    keys, corner_rows, count = distinct((keys + (bits[:, :, None] * steps[:, None]).sum(0)).flatten(), padded)
    corners = corner_rows.view(1 << dim, steps.shape[1]).t().contiguous().index_select(0, cell_rows)
    counts = [count]
    neighbours = []
    places = []
    for level in range(levels):
        size = sizes[level]
        stride = strides[level]
        indices = keys // stride % size
        neighbours.append(_neighbours(keys, keys + torch.where(indices + 1 < size, stride, returns[level]), count))
        if level + 1 < levels:
            parent_keys = ((indices >> 1) * strides[level + 1]).sum(0)
            if batch is not None:
                parent_keys = parent_keys + keys // spans[level, 0] * spans[level + 1, 0]
            keys, parents, count = distinct(parent_keys, padded)
            places.append((parents << dim) + ((indices & 1) << shifts).sum(0))
            counts.append(count)
    return corners, neighbours, places, counts


def _with_children(corners: Tensor, neighbours: list[Tensor], places: list[Tensor]) -> Grid:
    width = corners.shape[1]
    children = []
    for level, place in enumerate(places):
        absent = place.new_full([neighbours[level + 1].shape[0] * width], place.shape[0])
        children.append(absent.scatter(0, place, torch.arange(place.shape[0], device=place.device)).view(-1, width))
    return Grid(corners, neighbours, children, places)


def _neighbours(keys: Tensor, next_keys: Tensor, count: Tensor) -> Tensor:
    """[nodes, 1 + 2 dim], from the rising `keys` and the key that follows each on each axis, `next_keys` [dim, nodes].

    Only the nodes after are searched for. A node is the one before the one after it.
    """
    dim, length = next_keys.shape
    rows = torch.arange(length, device=keys.device)
    found = torch.searchsorted(keys, next_keys).clamp(max=length - 1)
    after = torch.where((keys[found] == next_keys) & (rows < count), found, count)
    before = count.expand(dim, length + 1).scatter(1, after, rows.expand(dim, length))[:, :length]
    return torch.cat([rows[:, None], torch.stack([before.t(), after.t()], dim=2).flatten(1)], dim=1)


def distinct(keys: Tensor, padded: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct keys in rising order, the row of each given key among them, and their count.

    With `padded`, the largest is repeated up to the length of `keys`.
    """
    if not padded:
        unique, rows = torch.unique(keys, return_inverse=True)
        return unique, rows, keys.new_full([1], unique.shape[0])[0]
    ordered, order = keys.sort()
    first = torch.cat([torch.ones_like(ordered[:1], dtype=torch.bool), ordered[1:] != ordered[:-1]])
    ranks = first.cumsum(0) - 1
    rows = torch.empty_like(ranks).scatter(0, order, ranks)
    return ordered[-1].expand(ordered.shape).scatter(0, ranks, ordered), rows, ranks[-1] + 1
