"""The radius graph and its coarse level in tensors of given sizes, so that a GPU can build them with no wait.

Each function also returns the counts that those sizes must exceed. Where one does not, the graph is wrong, though its
indices are in range. The edges that are left over join each of the `fillers` to itself, so these points' results are
of no use, and their scenes should have no others.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gns_kan.graph.coarse import CoarseGraph, cluster_keys, cluster_sum
from gns_kan.graph.grid import distinct
from gns_kan.graph.radius import float64_axes, nearby_runs, search_reach, sort_by_cell, square_distances


def padded_radius_graph(
    positions: Tensor, radius: float, scenes: Tensor, box: Tensor | None, fillers: Tensor, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """`radius_graph`, and the counts of the candidate pairs and of the edges, for which `sizes` has the room.

    `scenes` [points] are under 2^22, or -1 for a point with no edges. `radius` is rounded to the dtype already.
    """
    most_candidates, most_edges = sizes
    axes = float64_axes(positions)
    box = None if box is None else box.to(axes)
    periods = axes.new_zeros(len(axes)) if box is None else box
    keys, order, cells = sort_by_cell(axes, search_reach(radius), scenes, periods)
    starts, lengths = nearby_runs(torch.empty_like(keys).index_copy_(0, order, keys), keys, cells)
    lengths = (lengths * (scenes >= 0)[:, None]).flatten()
    ends = lengths.cumsum(0)

    candidates = torch.arange(most_candidates, device=axes.device)
    runs = torch.searchsorted(ends, candidates, right=True).clamp(max=len(ends) - 1)
    places = candidates + (starts.flatten() + lengths - ends).index_select(0, runs)
    senders = order.index_select(0, places.clamp(max=len(order) - 1))
    receivers = runs // starts.shape[1]
    close = square_distances(axes, senders, axes, receivers, box) < radius * radius
    found = (close & (candidates < ends[-1])).cumsum(0)

    numbers = torch.arange(most_edges, device=axes.device)
    chosen = torch.searchsorted(found, numbers, right=True).clamp(max=most_candidates - 1)
    edges = torch.stack([senders.index_select(0, chosen), receivers.index_select(0, chosen)])
    loops = fillers.index_select(0, numbers % len(fillers))
    return torch.where(numbers < found[-1], edges, loops), torch.stack([ends[-1], found[-1]])


def padded_coarse_graph(
    positions: Tensor,
    cell: float,
    radius: float,
    apart: Tensor,
    scenes: Tensor,
    box: Tensor | None,
    fillers: Tensor,
    sizes: Sequence[int],
) -> tuple[CoarseGraph, Tensor]:
    """`coarse_graph`, and the counts of the clusters, of their candidate pairs and of their edges.

    A cluster that is left over has no points and no edges, and the size 1.
    """
    most_clusters, *edge_sizes = sizes
    _, cluster, count = distinct(cluster_keys(positions, cell, apart, scenes), padded=True)
    cluster = cluster.clamp(max=most_clusters - 1)
    members = cluster.new_zeros(most_clusters).index_add_(0, cluster, torch.ones_like(cluster))
    graph = CoarseGraph(cluster, members.clamp(min=1)[:, None], cluster)
    centres = cluster_sum(positions.detach().double(), graph) / graph.sizes
    own_scenes = torch.full_like(members, -1).index_copy_(0, cluster, scenes)
    edges, counts = padded_radius_graph(centres, radius, own_scenes, box, cluster.index_select(0, fillers), edge_sizes)
    return graph._replace(edges=edges), torch.cat([count[None], counts])
