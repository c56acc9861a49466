"""Time the neighbour search beside SciPy's k-d tree and, if it is installed, torch-cluster."""

import math
import timeit
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from scipy.spatial import cKDTree

from gns_kan import radius_graph


def by_scipy(points: torch.Tensor, radius: float) -> np.ndarray:
    pairs = cKDTree(points).query_pairs(radius, output_type="ndarray")
    return np.concatenate([pairs, pairs[:, ::-1], np.arange(len(points))[:, None].repeat(2, 1)])


searches = {"gns-kan": radius_graph, "SciPy": by_scipy}
if find_spec("torch_cluster"):
    import torch_cluster

    searches["torch-cluster"] = partial(torch_cluster.radius_graph, loop=True, max_num_neighbors=128)

print(f"| points | edges | {' | '.join(f'{name}, ms' for name in searches)} |\n|{'---|' * (2 + len(searches))}")
for dim, neighbours in {2: 9, 3: 20}.items():
    for count in (2_000, 10_000, 100_000, 1_000_000):
        points = torch.rand(count, dim, generator=torch.Generator().manual_seed(0))
        radius = (neighbours / count / (math.pi * (dim + 1) / 3)) ** (1 / dim)
        repeats = max(1, min(20, 300_000 // count))
        times = [min(timeit.repeat(partial(f, points, radius), number=1, repeat=repeats)) for f in searches.values()]
        cells = " | ".join(f"{time * 1e3:,.1f}" for time in times)
        print(f"| {count:,} in {dim}D | {radius_graph(points, radius).shape[1]:,} | {cells} |", flush=True)
