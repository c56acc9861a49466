import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gns_kan.graph.grid import UNBOUNDED, build_grid, grid_by_sorting

BUILDERS = {
    "hashing": build_grid,
    "sorting": lambda *arguments: grid_by_sorting(*arguments, padded=False),
    "sorting with one look at the counts": lambda *arguments: grid_by_sorting(*arguments, padded=True),
}


def check_by_brute_force(grid, cells, sizes, levels, batch):
    """Names each node by the particles or the children that refer to it, and then looks up everything by name."""
    dim = len(sizes)
    offsets = np.array(list(itertools.product((0, 1), repeat=dim)))
    names = {}
    for cell, scene, corners in zip(cells.T, batch, grid.corners.tolist(), strict=True):
        for offset, node in zip(offsets, corners, strict=True):
            name = (scene, *((cell + offset) % sizes))
            assert names.setdefault(node, name) == name
    for level in range(levels):
        count = len(grid.neighbours[level])
        rows = {name: node for node, name in names.items()}
        assert sorted(rows.values()) == sorted(names) == list(range(count))
        for node, (scene, *index) in names.items():
            steps = [0 * sizes] + [sign * unit for unit in np.eye(dim, dtype=int) for sign in (-1, 1)]
            expected = [rows.get((scene, *((index + step) % sizes)), count) for step in steps]
            assert grid.neighbours[level][node].tolist() == expected
        if level + 1 < levels:
            parents = {}
            for node, (scene, *index) in names.items():
                parent, corner = divmod(int(grid.places[level][node]), 2**dim)
                assert offsets[corner].tolist() == [value % 2 for value in index]
                assert grid.children[level][parent, corner] == node
                name = (scene, *(value // 2 for value in index))
                assert parents.setdefault(parent, name) == name
            assert (grid.children[level] < count).sum() == count and grid.children[level].max() <= count
            names = parents
            sizes = (sizes + 1) // 2


@pytest.mark.parametrize("builder", BUILDERS)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 3), st.integers(1, 60), st.integers(1, 4), st.sampled_from([3, 40, 9000]), st.integers(0, 999))
def test_the_grid_is_what_brute_force_finds(builder, dim, count, levels, spread, seed):
    random = np.random.default_rng(seed)
    cells = random.integers(-spread, spread, (dim, count))
    sizes = np.where(random.random(dim) < 0.5, UNBOUNDED[dim], random.integers(1, 20, dim))
    batch = random.integers(0, random.integers(1, 4), count)
    grid = BUILDERS[builder](torch.tensor(cells).float(), torch.tensor(sizes), levels, torch.tensor(batch))
    check_by_brute_force(grid, cells, sizes, levels, batch)


def test_a_spray_outgrows_the_first_hash_tables():
    cells = np.random.default_rng(0).integers(-500, 500, (2, 700))
    sizes = np.full(2, UNBOUNDED[2])
    check_by_brute_force(build_grid(torch.tensor(cells).float(), torch.tensor(sizes), 3), cells, sizes, 3, [0] * 700)
