"""A coarse graph over points: those in one cell of a grid are a cluster, and nearby clusters are joined."""

from typing import NamedTuple

import torch
from torch import Tensor

from gns_kan.graph.radius import exporting, radius_graph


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
    cluster, sizes, centres = _clusters(positions.detach().double(), cell, apart, scene)
    scenes = None if batch is None else torch.zeros_like(sizes).index_copy_(0, cluster, scene)
    return CoarseGraph(cluster, sizes[:, None], radius_graph(centres, radius, scenes, box))


def _clusters(points: Tensor, cell: float, apart: Tensor, scene: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's cluster; and each cluster's number of points, and their mean."""
    if not torch.jit.is_scripting():
        found = _clusters_by_kernel(points, cell, apart, scene)
        if found is not None:
            return found
    _, cluster, sizes = torch.unique(cluster_keys(points, cell, apart, scene), return_inverse=True, return_counts=True)
    graph = CoarseGraph(cluster, sizes[:, None], cluster)
    return cluster, sizes, cluster_sum(points, graph) / graph.sizes


def _clusters_by_kernel(
    points: Tensor, cell: float, apart: Tensor, scene: Tensor
) -> tuple[Tensor, Tensor, Tensor] | None:
    if not points.is_cpu or exporting() or not len(points):
        return None
    from gns_kan.graph.coarse_numba import clusters  # Numba takes a while to import

    found = clusters(points.contiguous().numpy(), cell, 2 * scene.numpy() + apart.numpy())
    return found and (torch.from_numpy(found.cluster), torch.from_numpy(found.sizes), torch.from_numpy(found.centres))
