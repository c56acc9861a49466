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
    roots: Tensor
    """[finest nodes]: its ancestor on the last level."""


def build_grid(cells: Tensor, sizes: Tensor, levels: int, batch: Tensor | None = None) -> Grid:
    """The grids of particles that lie in the given `cells`. On a GPU this waits for the device once.

    Args:
        cells: [dim, particles], whole numbers in any dtype. A cell lies between the node of its number and the next.
        sizes: [dim], the nodes after which each axis wraps round.
        batch: [particles], the scene of each, from 0 on. Scenes share no node.
    """
    if not torch.jit.is_scripting() and cells.is_cpu and not exporting():
        return _by_numba(cells, sizes, levels, batch)
    return grid_by_sorting(cells, sizes, levels, batch, padded=not cells.is_cpu)


@torch.jit.unused
def _by_numba(cells: Tensor, sizes: Tensor, levels: int, batch: Tensor | None) -> Grid:
    from gns_kan.graph.grid_numba import build_tables

    scenes = None if batch is None else batch.long().numpy()
    corners, neighbours, children, places, roots = build_tables(cells.numpy(), sizes.numpy(), levels, scenes)
    per_level = ([torch.from_numpy(table) for table in tables] for tables in (neighbours, children, places))
    return Grid(torch.from_numpy(corners), *per_level, roots=torch.from_numpy(roots))  # type: ignore[misc]


def grid_by_sorting(cells: Tensor, sizes: Tensor, levels: int, batch: Tensor | None, padded: bool) -> Grid:
    """`build_grid`. With `padded`, all tables have the length of the worst case until one look at the counts."""
    dim = cells.shape[0]
    axes = torch.arange(dim, device=cells.device)
    bits = torch.arange(1 << dim, device=cells.device)[None] >> (dim - 1 - axes)[:, None] & 1  # [dim, 2^dim]
    steps = torch.arange(2 * dim + 1, device=cells.device)[None] - 2 * axes[:, None]
    steps = (steps == 2).long() - (steps == 1).long()  # [dim, 1 + 2 dim]
    scenes = torch.zeros_like(cells[0], dtype=torch.int64) if batch is None else batch.long()

    keys, cell_rows, _ = _distinct(_keys(scenes, cells.long(), sizes), padded)
    keys, corner_rows, count = _distinct(_shifted(keys, bits, sizes).flatten(), padded)
    corners = corner_rows.view(-1, 1 << dim).index_select(0, cell_rows)
    counts = [count]
    neighbours = []
    places = []
    roots = torch.arange(keys.shape[0], device=keys.device)
    for level in range(levels):
        wanted = _shifted(keys, steps, sizes)
        found = torch.searchsorted(keys, wanted).clamp(max=keys.shape[0] - 1)
        neighbours.append(torch.where(keys[found] == wanted, found, count))
        if level + 1 < levels:
            scenes, indices = _coordinates(keys, sizes)
            sizes = (sizes + 1) // 2
            keys, parents, count = _distinct(_keys(scenes, indices // 2, sizes), padded)
            places.append((parents << dim) + (indices % 2 << (dim - 1 - axes)[:, None]).sum(0))
            roots = parents[roots]
            counts.append(count)

    if padded:
        lengths: list[int] = torch.stack(counts).tolist()
        neighbours = [table[: lengths[level]] for level, table in enumerate(neighbours)]
        places = [table[: lengths[level]] for level, table in enumerate(places)]
        roots = roots[: lengths[0]]
    children = []
    for level, place in enumerate(places):
        absent = place.new_full([neighbours[level + 1].shape[0] << dim], place.shape[0])
        children.append(absent.scatter(0, place, torch.arange(place.shape[0], device=place.device)).view(-1, 1 << dim))
    return Grid(corners, neighbours, children, places, roots)


def _keys(scenes: Tensor, indices: Tensor, sizes: Tensor) -> Tensor:
    """One number for each node, from its scene [...] and its `indices` [dim, ...]."""
    keys = scenes
    for axis in range(indices.shape[0]):
        keys = keys * sizes[axis] + indices[axis] % sizes[axis]
    return keys


def _coordinates(keys: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `_keys`."""
    indices: list[Tensor] = []
    for axis in range(sizes.shape[0] - 1, -1, -1):
        indices.insert(0, keys % sizes[axis])
        keys = keys // sizes[axis]
    return keys, torch.stack(indices)


def _shifted(keys: Tensor, offsets: Tensor, sizes: Tensor) -> Tensor:
    """[nodes, offsets]: the keys at `offsets` [dim, offsets] from each node."""
    scenes, indices = _coordinates(keys, sizes)
    return _keys(scenes[:, None], indices[:, :, None] + offsets[:, None], sizes)


def _distinct(keys: Tensor, padded: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct keys in rising order, the row of each given key among them, and their count.

    With `padded`, the largest is repeated up to the length of `keys`.
    """
    ordered, order = keys.sort()
    first = torch.cat([torch.ones_like(ordered[:1], dtype=torch.bool), ordered[1:] != ordered[:-1]])
    ranks = first.cumsum(0) - 1
    rows = torch.empty_like(ranks).scatter(0, order, ranks)
    distinct = ordered[-1].expand(ordered.shape).scatter(0, ranks, ordered) if padded else ordered[first]
    return distinct, rows, ranks[-1] + 1
