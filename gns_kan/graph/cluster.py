"""Candidate pairs from torch-cluster, for those who choose it. It is slower, and has no periodic axes."""

from importlib.util import find_spec

import torch
from torch import Tensor


def check_search(name: str) -> None:
    """Refuse a neighbour search that is unknown or not installed."""
    if name not in ("cells", "cluster"):
        raise ValueError(f"unknown neighbour search {name!r}, expected cells or cluster")
    if name == "cluster" and find_spec("torch_cluster") is None:
        raise ValueError("torch-cluster is not installed: pip install --no-build-isolation torch-cluster")


def candidates(points: Tensor, reach: float, batch: Tensor | None) -> tuple[Tensor, Tensor]:
    """Senders and receivers of all pairs within `reach`, sorted by receiver."""
    import torch_cluster

    order = torch.arange(len(points), device=points.device)
    if batch is not None:
        batch, order = torch.unique(batch, return_inverse=True)[1].sort(stable=True)
    points = points[order]
    cap = 32
    while True:  # it drops the neighbours past its cap without a word
        receivers, senders = order[torch_cluster.radius(points, points, reach, batch, batch, cap)]
        if torch.bincount(receivers).max() < cap:
            receivers, by_receiver = receivers.sort(stable=True)
            return senders[by_receiver], receivers
        cap *= 4
