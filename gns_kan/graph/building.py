"""The graph that a network passes messages on. Training, rollouts and divided scenes all build it here."""

from typing import NamedTuple

from torch import Tensor

from gns_kan.graph.coarse import CoarseGraph, coarse_graph
from gns_kan.graph.radius import graph_from_pairs, radius_graph


class Graph(NamedTuple):
    edges: Tensor
    """[2, edges]: senders and receivers among the particles."""
    coarse: CoarseGraph | None


def coarse_cell(radius: float) -> float:
    """The side of the cells whose particles are a cluster."""
    return 2.0 * radius


def coarse_reach(radius: float) -> float:
    """The distance within which clusters are joined."""
    return 5.0 * radius


def build_graph(
    points: Tensor,
    radius: float,
    moving: Tensor,
    batch: Tensor | None,
    box: Tensor | None,
    grid_points: Tensor | None,
    search: str = "cells",
    pairs: Tensor | None = None,
) -> Graph:
    """The radius graph of `points` [particles, dim], and its coarse level.

    Args:
        points, radius, batch, box, search: as for `radius_graph`.
        moving: [particles]. Kinematic particles share no cluster with moving ones.
        grid_points: the points again, measured from a corner of the clusters' grid. None leaves the coarse level out.
        pairs: [2, pairs], a solver's neighbour list to use in place of the search.
    """
    if pairs is None:
        edges = radius_graph(points, radius, batch, box, search)
    else:
        edges = graph_from_pairs(points, radius, pairs, box)
    coarse: CoarseGraph | None = None
    if grid_points is not None:
        coarse = coarse_graph(grid_points, coarse_cell(radius), coarse_reach(radius), moving, batch, box)
    return Graph(edges, coarse)
