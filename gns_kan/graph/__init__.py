"""Exact neighbour search."""

from gns_kan.graph.radius import nearest_image, radius_graph

__all__ = ["nearest_image", "radius_graph"]
