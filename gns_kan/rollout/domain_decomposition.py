"""One scene divided among ranks by space.

Every rank holds all positions, and computes its own slab only. Around the slab lies a halo of others' particles.
For the radius graph it is thin, and the owners send its latents after each block. For the grid graph it is as wide as
messages go in a step, and nothing is sent. Either way, a rank's own particles move as they would in one process.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.state import Frames, State, latest_positions, rows
from gns_kan.graph.building import Graph, coarse_cell, coarse_reach
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.radius_graph.layers import Block, Runner
from gns_kan.model.radius_graph.simulator import RadiusGraphSimulator
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.steps import Step, inference_step, memory_names
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks


class Subdomain(NamedTuple):
    """One rank's slab and its halo."""

    particles: Tensor
    """Their rows in the whole scene. The other fields count among these."""
    own: Tensor
    """[particles]: true in the slab, and false in the halo."""
    sent: list[Tensor]
    """For each rank, the rows that lie in its halo."""
    received: list[Tensor]
    """For each rank, the rows of this halo that it owns."""


def split_among(simulator: Simulator, ranks: Ranks) -> Step:
    """A step that all ranks take together, with the same arguments and the same result. It has no gradients."""
    if ranks.size == 1:
        return inference_step(simulator)
    if not isinstance(simulator, RadiusGraphSimulator | GridGraphSimulator):
        raise InputError(f"--split_scene cannot divide a scene for the network {simulator.architecture.network}")

    def step(state: State, bounds: Tensor) -> Frames:
        owner, needs = slabs(*_cells(simulator, latest_positions(state), bounds), ranks.size)
        subdomain = _subdomain(owner, needs, ranks, simulator.device)
        own = subdomain.own
        local = rows(state, subdomain.particles)
        if isinstance(simulator, GridGraphSimulator):
            frames = simulator.step(local, bounds)
        else:
            edges, coarse = simulator.graph(local, bounds)
            senders, receivers = edges
            graph = Graph(edges[:, own[senders] | own[receivers] | (senders == receivers)], coarse)
            refresh_halo = _halo_refresher(subdomain, ranks)
            runner = _refreshing_runner(simulator, graph, refresh_halo)
            frames = simulator.step_on_graph(local, bounds, graph, runner, refresh_halo)
        for name in memory_names(simulator):
            frames[name] = frames[name][-1:]
        for name, values in frames.items():
            whole = values.new_zeros(len(values), len(owner), values.shape[2])
            whole.index_copy_(1, subdomain.particles[own], values[:, own])
            frames[name] = ranks.all_reduce(whole).to(simulator.device)
        return frames

    return inference_step(simulator, step)


def _cells(
    simulator: RadiusGraphSimulator | GridGraphSimulator, points: Tensor, bounds: Tensor
) -> tuple[np.ndarray, np.ndarray, float]:
    """The first three arguments of `slabs`. The radius graph's cells are those of its clusters, so none is cut."""
    if isinstance(simulator, GridGraphSimulator):
        cells, _, sizes = simulator.features.placement(points.t(), bounds)
        wraps = sizes * simulator.features.periodic
        return cells.t().double().cpu().numpy(), wraps.double().cpu().numpy(), simulator.reach()
    features = simulator.features
    side = coarse_cell(features.radius)
    box = features.box(bounds)
    corners = (torch.floor(features.grid_points(points, bounds).double() / side) * side).cpu().numpy()
    periods = np.zeros(corners.shape[1]) if box is None else box.double().cpu().numpy()
    return corners, periods, side + (coarse_reach(features.radius) if simulator.coarse else features.radius)


def slabs(corners: np.ndarray, periods: np.ndarray, reach: float, count: int) -> tuple[Tensor, list[Tensor]]:
    """Each particle's owner among `count` ranks, and for each rank which particles it needs.

    `corners` [particles, dim] are those of the particles' cells, and `periods` [dim] are 0 for an axis without one.
    Slabs are whole cells. They hold equal numbers, across the axis along which the material now lies longest.
    """
    corners = np.where(periods > 0, corners % np.where(periods > 0, periods, 1), corners)
    axis = np.diff(np.quantile(corners, [0.1, 0.9], axis=0, method="lower"), axis=0).argmax()
    columns, column, sizes = np.unique(corners[:, axis], return_inverse=True, return_counts=True)
    owner = (2 * sizes.cumsum() - sizes) * count // (2 * len(corners))
    needs = np.zeros((count, len(columns)), dtype=bool)
    for rank in np.unique(owner):
        lowest, highest = columns[owner == rank][[0, -1]] + np.array([-1.001, 1.001]) * reach
        for turn in (-periods[axis], 0, periods[axis]):
            needs[rank] |= (lowest <= columns + turn) & (columns + turn <= highest)
    return torch.from_numpy(owner[column]), [torch.from_numpy(needed[column]) for needed in needs]


def _subdomain(owner: Tensor, needs: list[Tensor], ranks: Ranks, device: torch.device) -> Subdomain:
    idle = not needs[ranks.rank].any()  # then it steps one particle for nothing, so as to join each exchange
    particles = torch.zeros(1, dtype=torch.int64) if idle else torch.nonzero(needs[ranks.rank])[:, 0]
    own = owner[particles] == ranks.rank
    sent = []
    received = []
    for rank, needed in enumerate(needs):
        exchanging = rank != ranks.rank and not idle
        sent.append(torch.nonzero(own & needed[particles] & exchanging)[:, 0].to(device))
        received.append(torch.nonzero((owner[particles] == rank) & exchanging)[:, 0].to(device))
    return Subdomain(particles.to(device), own.to(device), sent, received)


def _halo_refresher(subdomain: Subdomain, ranks: Ranks) -> Callable[..., Tensor]:
    """A function that overwrites the halo's rows of `values` with their owners', and returns the values.

    They are those of particles; or given each particle's `cluster`, those of clusters.
    """
    sent_counts = [len(part) for part in subdomain.sent]
    received_counts = [len(part) for part in subdomain.received]
    sent_particles = torch.cat(subdomain.sent)
    received_particles = torch.cat(subdomain.received)

    def refresh(values: Tensor, cluster: Tensor | None = None) -> Tensor:
        sent = sent_particles if cluster is None else cluster[sent_particles]
        received = received_particles if cluster is None else cluster[received_particles]
        values[received] = ranks.all_to_all(values[sent].contiguous(), sent_counts, received_counts)
        return values

    return refresh


def _refreshing_runner(simulator: RadiusGraphSimulator, graph: Graph, refresh_halo: Callable[..., Tensor]) -> Runner:
    """Runs each block, and then takes the halo's latents from their owners."""

    def run(block: Block, nodes: Tensor, edges: list[Tensor], senders: list[Tensor], receivers: list[Tensor]) -> Tensor:
        nodes = block.update(nodes, edges, senders, receivers)
        if graph.coarse and block not in simulator.blocks:  # the coarse level, whose nodes are clusters
            return refresh_halo(nodes, graph.coarse.cluster)
        return refresh_halo(nodes)

    return run
