"""A coarse graph over points: those in one cell of a grid are a cluster, and nearby clusters are joined."""

from typing import NamedTuple

import torch
from torch import Tensor

from gns_kan.graph.radius import radius_graph


class CoarseGraph(NamedTuple):
    cluster: Tensor
    """[points]: the cluster of each."""
    sizes: Tensor
    """[clusters, 1]: their numbers of points."""
    edges: Tensor
    """[2, edges]: senders and receivers among the clusters."""


def cluster_sum(values: Tensor, graph: CoarseGraph) -> Tensor:
    """[points, width] -> [clusters, width]."""
    return values.new_zeros([graph.sizes.shape[0], values.shape[1]]).index_add_(0, graph.cluster, values)


def cluster_keys(positions: Tensor, cell: float, apart: Tensor, scene: Tensor) -> Tensor:
    """[points]: a number that the points of a cluster share. Each `scene` is a small whole number."""
    cells = torch.floor(positions.detach().double() / cell)
    cells = (cells - cells.median(dim=0)[0]).clamp(-(1 << 15), 1 << 15).long()  # so that keys fit 64 bits
    cells = cells - cells.min(dim=0)[0]
    key = 2 * scene + apart
    for axis in range(cells.shape[1]):
        key = key * (cells[:, axis].max() + 1) + cells[:, axis]
    return key


def coarse_graph(
    positions: Tensor, cell: float, radius: float, apart: Tensor, batch: Tensor | None = None, box: Tensor | None = None
) -> CoarseGraph:
    """Cells have the side `cell` and a corner at 0. Clusters whose centres are within `radius` are joined.

    Points that differ in `apart` [points], true or false, share no cluster. `batch` and `box` are as for the
    radius graph.
    """
    scene = torch.zeros_like(apart, dtype=torch.int64) if batch is None else torch.unique(batch, return_inverse=True)[1]
    key = cluster_keys(positions, cell, apart, scene)
    _, cluster, sizes = torch.unique(key, return_inverse=True, return_counts=True)
    graph = CoarseGraph(cluster, sizes[:, None], cluster)
    centres = cluster_sum(positions.detach().double(), graph) / graph.sizes
    scenes = torch.zeros_like(sizes).index_copy_(0, cluster, scene)
    return CoarseGraph(cluster, graph.sizes, radius_graph(centres, radius, None if batch is None else scenes, box))
