"""Each network's step on a graph of given sizes, in which nothing waits for a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.state import Frames, State, latest_positions
from gns_kan.graph.building import Graph, coarse_cell, coarse_reach
from gns_kan.graph.grid import distinct, padded_grid
from gns_kan.graph.padded import padded_coarse_graph, padded_radius_graph
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.radius_graph.simulator import RadiusGraphSimulator
from gns_kan.model.simulator import Simulator

FILLERS = 64
"""The fewest particles that are added to a state. The edges that are left over end at these."""


def can_pad(simulator: Simulator) -> bool:
    """Not for a user's own network or updater, which may wait for the GPU, or see the padding."""
    known = type(simulator) in (RadiusGraphSimulator, GridGraphSimulator) and simulator.architecture.updater is None
    return known and simulator.neighbour_search == "cells"


def padded_state(state: State, particles: int) -> State:
    """With copies of the first particles, up to so many in all. The field `is_copy` marks them."""
    count = len(state["positions"])
    rows = torch.arange(particles, device=state["positions"].device)
    originals = rows % count
    return {name: values.index_select(0, originals) for name, values in state.items()} | {"is_copy": rows >= count}


def size_names(simulator: Simulator) -> list[str]:
    """What each of the `sizes` of `padded_step` counts."""
    if isinstance(simulator, GridGraphSimulator):
        return ["nodes"] * simulator.levels
    return ["candidates", "edges"] + (["nodes", "candidates", "edges"] if simulator.coarse else [])


def padded_step(simulator: Simulator, state: State, bounds: Tensor, sizes: Sequence[int]) -> tuple[Frames, Tensor]:
    """`simulator.step` on a `padded_state`, and a count for each of the `sizes`.

    The frames are right for all but the copies, if every count is under its size.
    """
    scenes = state["is_copy"].long()  # the copies are in scenes of their own
    if "batch" in state:
        scenes = scenes + 2 * distinct(state["batch"], padded=True)[1]
    if isinstance(simulator, GridGraphSimulator):
        cells, _, wraps = simulator.placement(state, latest_positions(state).t().contiguous(), bounds)
        grid, counts = padded_grid(cells, wraps, scenes, list(sizes))
        return simulator.step_on_grid(state, bounds, grid), counts
    assert isinstance(simulator, RadiusGraphSimulator)
    graph, counts = _padded_graph(simulator, state, bounds, scenes, sizes)
    return simulator.step_on_graph(state, bounds, graph), counts


def _padded_graph(
    simulator: RadiusGraphSimulator, state: State, bounds: Tensor, scenes: Tensor, sizes: Sequence[int]
) -> tuple[Graph, Tensor]:
    features = simulator.features
    points = latest_positions(state)
    box = features.box(bounds)
    fillers = torch.arange(len(points) - FILLERS, len(points), device=points.device)
    radius = features.radius if points.dtype == torch.float64 else float(np.float32(features.radius))
    edges, counts = padded_radius_graph(points, radius, scenes, box, fillers, sizes[:2])
    if simulator.coarse is None:
        return Graph(edges, None), counts
    moving = state["particle_types"] != simulator.kinematic_type
    cell = coarse_cell(features.radius)
    reach = coarse_reach(features.radius)
    grid_points = features.grid_points(points, bounds)
    coarse, coarse_counts = padded_coarse_graph(grid_points, cell, reach, moving, scenes, box, fillers, sizes[2:])
    return Graph(edges, coarse), torch.cat([counts, coarse_counts])
