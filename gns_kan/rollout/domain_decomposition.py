"""One scene divided among ranks by space.

Every rank holds all positions, which are under a hundredth of a graph, and builds the graph of its own slab only.
Around the slab lies a halo of others' particles, whose latents their owners send after each block. So every edge
that touches one of a rank's own particles is computed as in one process.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gns_kan.graph import radius_graph
from gns_kan.model.features import Features
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.steps import Step, inference_step
from gns_kan.runtime.ranks import Ranks


def slabs(features: Features, points: Tensor, bounds: Tensor, count: int, reach: float) -> tuple[Tensor, list[Tensor]]:
    """Each particle's owner among `count` ranks, and for each rank which particles it needs.

    Slabs hold equal numbers, across the axis along which the material now lies longest. They and their halos are
    whole cells of the coarse level, so that no cluster is cut.
    """
    side, box = features.radius * features.coarse_cell, features.box(bounds)
    places = (torch.floor(features.on_grid(points, bounds).double() / side) * side).cpu().numpy()
    periods = np.zeros(places.shape[1]) if box is None else box.double().cpu().numpy()
    places[:, periods > 0] %= periods[periods > 0]
    axis = np.diff(np.quantile(places, [0.1, 0.9], axis=0, method="lower"), axis=0).argmax()
    columns, column, sizes = np.unique(places[:, axis], return_inverse=True, return_counts=True)
    owner = (2 * sizes.cumsum() - sizes) * count // (2 * len(places))
    needs = np.zeros((count, len(columns)), dtype=bool)
    for rank in np.unique(owner):
        lowest, highest = columns[owner == rank][[0, -1]] + np.array([-1.001, 1.001]) * (reach + side)
        for turn in (-periods[axis], 0, periods[axis]):
            needs[rank] |= (lowest <= columns + turn) & (columns + turn <= highest)
    return torch.from_numpy(owner[column]), [torch.from_numpy(each[column]) for each in needs]


def split_among(simulator: Simulator, ranks: Ranks) -> Step:
    """A step that all ranks take together, with the same arguments and the same result. It has no gradients."""
    features, coarse = simulator.features, simulator.coarse

    def step(history: Tensor, types: Tensor, material: Tensor, bounds: Any, batch: Tensor | None) -> Tensor:
        bounds, device = simulator.checked(history, types, material, bounds), history.device
        reach = features.radius * (features.coarse_reach if coarse else 1)
        owner, needs = slabs(features, history[:, -1], bounds, ranks.size, reach)
        idle = not needs[ranks.rank].any()  # then it steps a particle for nothing, so as to join each exchange
        local = torch.zeros(1, dtype=torch.int64) if idle else torch.nonzero(needs[ranks.rank])[:, 0]
        own, others = owner[local] == ranks.rank, [rank != ranks.rank for rank in range(ranks.size)]
        sent = [torch.nonzero(own & need[local] & other)[:, 0] for need, other in zip(needs, others, strict=True)]
        taken = [torch.nonzero((owner[local] == k) & (others[k] and not idle))[:, 0] for k in range(ranks.size)]
        sizes = [len(each) for each in sent], [len(each) for each in taken]
        outgoing, incoming, local, own = (each.to(device) for each in (torch.cat(sent), torch.cat(taken), local, own))

        def refresh(block: Any, arguments: Any, latents: Tensor) -> None:
            """The rows of `latents` are the particles, or in the coarse level their clusters."""
            out, into = (cluster[0][each] if cluster else each for each in (outgoing, incoming))
            latents[into] = ranks.all_to_all(latents[out], *sizes)

        cluster: list[Tensor] = []
        history, types, material = history[local], types[local], material[local]
        batch = None if batch is None else batch[local]
        graph = radius_graph(history[:, -1], features.radius, batch, features.box(bounds))
        graph = graph[:, own[graph[0]] | own[graph[1]] | (graph[0] == graph[1])]
        with ExitStack() as hooks:
            for block in [*simulator.blocks, *(coarse.blocks if coarse else [])]:
                hooks.enter_context(block.register_forward_hook(refresh))
            if coarse:
                hooks.enter_context(coarse.register_forward_pre_hook(lambda _, given: cluster.append(given[1].cluster)))
                hooks.enter_context(coarse.register_forward_hook(lambda *_: cluster.clear()))
            following = simulator.on_graph(history, types, material, bounds, batch, graph)
        whole = following.new_zeros(len(owner), simulator.dim).index_copy_(0, local[own], following[own])
        return ranks.all_reduce(whole).to(device)

    return inference_step(simulator, step if ranks.size > 1 else None)
