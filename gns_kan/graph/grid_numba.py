"""The tables of `graph.grid.Grid` by hashing, in Numba. Nodes are numbered as the particles meet them."""

from typing import Any

import numpy as np
from numba import njit

EMPTY = -1


def build_tables(cells: np.ndarray, sizes: np.ndarray, levels: int, scenes: np.ndarray | None) -> Any:
    """The fields of a `Grid`, as int32. The arguments are those of `build_grid`."""
    scenes = np.empty(0, np.int64) if scenes is None else scenes
    return _build(np.ascontiguousarray(cells), tuple(sizes.tolist()), levels, np.ascontiguousarray(scenes))


@njit(inline="always")
def _new_table(entries: int) -> np.ndarray:
    """An empty hash table that so many keys fill by half at most."""
    size = 64
    while size < 2 * entries:
        size *= 2
    return np.full(size, EMPTY, np.int32)


@njit(inline="always")
def _slot(table: np.ndarray, keys: np.ndarray, key: int) -> np.uint64:
    """The slot of `table` that holds the row of `key` in `keys`, or the empty one where it belongs."""
    mask = np.uint64(len(table) - 1)
    # Four nodes in a line share a cache line.
    slot = (np.uint64(key >> 2) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(30)) + np.uint64(key & 3) & mask
    while table[slot] != EMPTY and keys[np.uint32(table[slot])] != key:
        slot = slot + np.uint64(5) & mask
    return slot


@njit(inline="always")
def _after(key: int, shift: int, mask: int, size: int) -> int:
    """The next node along the axis whose index lies `shift` bits up in the key."""
    index = key >> shift & mask
    return key + (1 << shift) if index + 1 < size else key - (index << shift)


@njit(cache=True, nogil=True, error_model="numpy")
def _distinct(keys: np.ndarray, expected: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct keys, the row of each given key among them, and their hash table."""
    table = _new_table(expected)
    distinct = np.empty(len(keys), np.int64)
    rows = np.empty(len(keys), np.int32)
    count = 0
    for given, key in enumerate(keys):
        slot = _slot(table, distinct, key)
        row = table[slot]
        if row == EMPTY:
            row = table[slot] = count
            distinct[count] = key
            count += 1
            if 2 * count > len(table):
                table = _new_table(2 * count)
                for earlier in range(count):
                    table[_slot(table, distinct, distinct[earlier])] = earlier
        rows[given] = row
    return distinct[:count], rows, table


@njit(cache=True, nogil=True, error_model="numpy")
def _build(cells: np.ndarray, sizes: Any, levels: int, scenes: np.ndarray) -> Any:
    dim = len(sizes)  # a constant to the compiler, which unrolls the loops over axes
    bits = (30, 22, 15)[dim - 1]
    mask = (1 << bits) - 1
    particles = cells.shape[1]
    keys = scenes.copy() if len(scenes) else np.zeros(particles, np.int64)
    for axis in range(dim):
        size = sizes[axis]
        for particle in range(particles):
            index = np.int64(cells[axis, particle])
            keys[particle] = keys[particle] << bits | (index & mask if size > mask else index % size)

    cell_keys, cell_rows, _ = _distinct(keys, particles // 2)
    keys = np.empty(len(cell_keys) << dim, np.int64)
    for cell, first in enumerate(cell_keys):
        for corner in range(1 << dim):
            key = first
            for axis in range(dim):
                if corner >> (dim - 1 - axis) & 1:
                    key = _after(key, bits * (dim - 1 - axis), mask, sizes[axis])
            keys[(cell << dim) + corner] = key
    keys, corner_rows, table = _distinct(keys, 2 * len(cell_keys))
    corners = np.empty((particles, 1 << dim), np.int32)
    for particle in range(particles):
        for corner in range(1 << dim):
            corners[particle, corner] = corner_rows[np.uint64((cell_rows[particle] << dim) + corner)]

    neighbours = []
    children = []
    places = []
    roots = np.arange(len(keys)).astype(np.int32)
    for level in range(levels):
        count = len(keys)
        around = np.full((count, 1 + 2 * dim), count, np.int32)
        for node, key in enumerate(keys):
            around[node, 0] = node
            for axis in range(dim):
                size = (sizes[axis] + (1 << level) - 1) >> level
                other = table[_slot(table, keys, _after(key, bits * (dim - 1 - axis), mask, size))]
                if other != EMPTY:
                    around[node, 2 + 2 * axis] = other
                    around[other, 1 + 2 * axis] = node
        neighbours.append(around)
        if level + 1 == levels:
            break

        place = np.zeros(count, np.int32)
        parent_keys = keys.copy()
        for node, key in enumerate(keys):
            for axis in range(dim):
                shift = bits * (dim - 1 - axis)
                index = key >> shift & mask
                place[node] = 2 * place[node] + (index & 1)
                parent_keys[node] -= (index - (index >> 1)) << shift
        keys, parents, table = _distinct(parent_keys, count // 2)
        held = np.full(len(keys) << dim, count, np.int32)
        for node in range(count):
            place[node] += parents[node] << dim
            held[place[node]] = node
        children.append(held.reshape(-1, 1 << dim))
        places.append(place)
        for node in range(len(roots)):
            roots[node] = parents[roots[node]]
    return corners, neighbours, children, places, roots
