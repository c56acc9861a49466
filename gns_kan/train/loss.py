"""The training loss of a batch, computed directly or replayed as a CUDA graph."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Batch

from gns_kan.data.trajectory import KINEMATIC
from gns_kan.graph.coarse import CoarseGraph
from gns_kan.model.network import Block, run_through, whole_step
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import compiled
from gns_kan.runtime.cuda_graphs import CudaGraphRunner, padded_size
from gns_kan.runtime.devices import autocast

KNEE = 0.3
"""The normalised error at which the robust loss turns from a square into a length."""
MOST_REPLAYED_EDGES = 2**17
"""Launches do not bound a step on a larger graph, so it is neither padded nor recorded."""


class Inputs(NamedTuple):
    """The tensors of a batch that the loss reads."""

    positions: Tensor
    particle_types: Tensor
    material: Tensor
    acceleration: Tensor
    edge_index: Tensor
    loss_weight: Tensor
    cluster: Tensor
    cluster_sizes: Tensor
    coarse_edge_index: Tensor

    @classmethod
    def of(cls, batch: Batch) -> "Inputs":
        """Unless the batch has a `loss_weight`, its loss is the mean over its moving particles."""
        inputs = cls(*(getattr(batch, name, torch.empty(0)) for name in cls._fields))
        if inputs.loss_weight.numel():
            return inputs
        return inputs._replace(loss_weight=1 / (inputs.particle_types != KINEMATIC).sum().clamp(min=1))

    def padded(self) -> "Inputs":
        """The same loss at one of a few sizes: kinematic particles and clusters are added, with edges to themselves."""
        nodes, clusters = len(self.positions), len(self.cluster_sizes)
        total = padded_size(nodes + 32, 2)
        padded = self._replace(
            positions=_grown(self.positions, total),
            particle_types=_grown(self.particle_types, total, KINEMATIC),
            material=_grown(self.material, total),
            acceleration=_grown(self.acceleration, total),
            edge_index=_with_loops(self.edge_index, nodes, total, 8),
        )
        if not clusters:
            return padded
        all_clusters = padded_size(clusters + 8, 1)
        return padded._replace(
            cluster=torch.cat([self.cluster, clusters + torch.arange(total - nodes) % (all_clusters - clusters)]),
            cluster_sizes=_grown(self.cluster_sizes, all_clusters, 1),
            coarse_edge_index=_with_loops(self.coarse_edge_index, clusters, all_clusters, 1),
        )


def _grown(tensor: Tensor, length: int, value: int = 0) -> Tensor:
    return torch.cat([tensor, tensor.new_full((length - len(tensor), *tensor.shape[1:]), value)])


def _with_loops(edges: Tensor, first: int, end: int, steps_per_doubling: int) -> Tensor:
    """Padded with edges from each of the nodes `first` to `end` to itself."""
    loops = first + torch.arange(padded_size(edges.shape[1], steps_per_doubling) - edges.shape[1]) % (end - first)
    return torch.cat([edges, loops.expand(2, -1)], dim=1)


class Loss(nn.Module):
    """The error of the normalised acceleration, summed over the moving particles, times `loss_weight`.

    It is the squared length of the error; or if `robust`, about its length, so that no impact drowns the rest.
    """

    def __init__(
        self, simulator: Simulator, precision: str = "fp32", checkpoint_activations: bool = False, robust: bool = False
    ) -> None:
        super().__init__()
        self.simulator, self.precision, self.robust = simulator, precision, robust
        self.blocks = [module for module in simulator.modules() if isinstance(module, Block)]
        # One compilation serves all blocks. On a CPU it would take longer than short runs do, for little.
        self.runner: Any = compiled(whole_step, 0) if simulator.embedding.weight.is_cuda else whole_step
        if checkpoint_activations:
            self.runner = partial(checkpoint, self.runner, use_reentrant=False, preserve_rng_state=False)

    def forward(self, *tensors: Tensor) -> Tensor:
        simulator, device = self.simulator, self.simulator.embedding.weight.device
        batch = Inputs(*(tensor.to(device, non_blocking=True) for tensor in tensors))
        bounds = simulator.features.bounds.to(batch.positions)
        coarse = None
        if simulator.coarse is not None and len(batch.cluster):
            coarse = CoarseGraph(batch.cluster, batch.cluster_sizes, batch.coarse_edge_index)
        with autocast(device, self.precision), run_through(self.blocks, self.runner):
            output = simulator.output(
                batch.positions, batch.particle_types, batch.material, bounds, [batch.edge_index], coarse
            )
        error = (output - simulator.features.normalise(batch.acceleration)).square().sum(dim=1)
        if self.robust:
            error = (error + KNEE**2).sqrt() - KNEE
        return (error * (batch.particle_types != KINEMATIC)).sum() * batch.loss_weight


class _WithGradients(torch.autograd.Function):
    """Joins a loss whose gradients are already known to the autograd graph, where DDP's hooks are."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *parameters: Tensor) -> Tensor:
        ctx.result, ctx.shapes = result, [parameter.shape for parameter in parameters]
        return result[-1].clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        flat = (ctx.result[:-1] * grad).split([shape.numel() for shape in ctx.shapes])
        return None, *(part.view(shape) for part, shape in zip(flat, ctx.shapes, strict=True))


class CudaGraphLoss(nn.Module):
    """`loss` on a GPU, with its forward and backward pass in one CUDA graph for each padded size."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss, self.weights = loss, list(loss.parameters())
        # The recording uses the same memory under other names, which have none of DDP's hooks or streams.
        self.aliases = {name: weight.detach().requires_grad_() for name, weight in loss.named_parameters()}
        self.replay = CudaGraphRunner(self._gradients_then_loss)
        self.buffer = self.weights[0].new_empty(sum(weight.numel() for weight in self.weights) + 1)

    def _gradients_then_loss(self, *tensors: Tensor) -> Tensor:
        with torch.nn.utils.stateless._reparametrize_module(self.loss, self.aliases):
            loss = self.loss(*tensors)
            gradients = torch.autograd.grad(loss, list(self.aliases.values()))
        return torch.cat([part.reshape(-1) for part in (*gradients, loss.detach())], out=self.buffer)

    def forward(self, *tensors: Tensor) -> Tensor:
        if Inputs(*tensors).edge_index.shape[1] > MOST_REPLAYED_EDGES:
            return self.loss(*tensors)
        return _WithGradients.apply(self.replay(*tensors), *self.weights)


def collate(share: tuple[list[Batch], int], replayed: bool) -> tuple[list[Inputs], int]:
    """Each batch as the loss takes it, padded if it will be replayed."""
    passes = map(Inputs.of, share[0])
    return [
        each.padded() if replayed and each.edge_index.shape[1] <= MOST_REPLAYED_EDGES else each for each in passes
    ], share[1]
