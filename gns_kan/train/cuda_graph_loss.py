"""The loss and its gradients as a CUDA graph, replayed on batches that are padded to a few sizes."""

from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.data.state import State
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.runtime.cuda_graphs import CudaGraphRunner, padded_size
from gns_kan.train.loss import Loss

MOST_REPLAYED_EDGES = 2**17
"""Launches do not bound a step on a larger graph, so it is neither padded nor recorded."""
NOT_PER_PARTICLE = ("edge_index", "cluster_sizes", "coarse_edge_index", "loss_weight")


def is_small(batch: State) -> bool:
    """Whether a batch is worth replaying."""
    return "edge_index" not in batch or batch["edge_index"].shape[1] <= MOST_REPLAYED_EDGES


def padded(batch: State) -> State:
    """The same loss at one of a few sizes: kinematic particles and clusters are added, with edges to themselves."""
    particles = len(batch["positions"])
    all_particles = padded_size(particles + 32, 2)
    result = dict(batch)
    for name in batch.keys() - NOT_PER_PARTICLE:
        result[name] = _grown(batch[name], all_particles, KINEMATIC if name == "particle_types" else 0)
    if "edge_index" in batch:
        result["edge_index"] = _with_loops(batch["edge_index"], particles, all_particles, 8)
    if "cluster" in batch:
        clusters = len(batch["cluster_sizes"])
        all_clusters = padded_size(clusters + 8, 1)
        result["cluster"][particles:] = clusters + torch.arange(all_particles - particles) % (all_clusters - clusters)
        result["cluster_sizes"] = _grown(batch["cluster_sizes"], all_clusters, 1)
        result["coarse_edge_index"] = _with_loops(batch["coarse_edge_index"], clusters, all_clusters, 1)
    return result


def _grown(tensor: Tensor, length: int, value: int) -> Tensor:
    return torch.cat([tensor, tensor.new_full((length - len(tensor), *tensor.shape[1:]), value)])


def _with_loops(edges: Tensor, first: int, end: int, steps_per_doubling: int) -> Tensor:
    """Padded with edges from each of the nodes `first` to `end` to itself."""
    loops = first + torch.arange(padded_size(edges.shape[1], steps_per_doubling) - edges.shape[1]) % (end - first)
    return torch.cat([edges, loops.expand(2, -1)], dim=1)


class _WithGradients(torch.autograd.Function):
    """Joins a loss whose gradients are already known to the autograd graph, where DDP's hooks are."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *parameters: Tensor) -> Tensor:
        ctx.result = result
        ctx.shapes = [parameter.shape for parameter in parameters]
        return result[-1].clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        flat = (ctx.result[:-1] * grad).split([shape.numel() for shape in ctx.shapes])
        return None, *(part.view(shape) for part, shape in zip(flat, ctx.shapes, strict=True))


class CudaGraphLoss(nn.Module):
    """`loss` on a GPU, with its forward and backward pass in one CUDA graph for each padded size."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss
        self.weights = list(loss.parameters())
        # The recording uses the same memory under other names, which have none of DDP's hooks or streams.
        self.aliases = {name: weight.detach().requires_grad_() for name, weight in loss.named_parameters()}
        self.replay = CudaGraphRunner(self._gradients_then_loss)
        self.buffer = self.weights[0].new_empty(sum(weight.numel() for weight in self.weights) + 1)

    def _gradients_then_loss(self, batch: State) -> Tensor:
        with torch.nn.utils.stateless._reparametrize_module(self.loss, self.aliases):
            loss = self.loss(batch)
            gradients = torch.autograd.grad(loss, list(self.aliases.values()))
        return torch.cat([part.reshape(-1) for part in (*gradients, loss.detach())], out=self.buffer)

    def forward(self, batch: State) -> Tensor:
        if not is_small(batch):
            return self.loss(batch)
        return _WithGradients.apply(self.replay(batch), *self.weights)
