"""The training loss of a batch, computed directly or replayed as a CUDA graph."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Batch

from gns_kan.data.trajectory import KINEMATIC
from gns_kan.model.network import Block
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import compiled
from gns_kan.runtime.cuda_graphs import Replayer, padded_size
from gns_kan.runtime.devices import autocast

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

    @classmethod
    def of(cls, batch: Batch) -> "Inputs":
        return cls(*(batch[name] for name in cls._fields))

    def padded(self) -> "Inputs":
        """The same loss at one of a few sizes: kinematic particles are added, and edges from each to itself."""
        nodes, edges = len(self.positions), self.edge_index.shape[1]
        extra_edges = padded_size(edges, 8) - edges
        extra_nodes = padded_size(nodes + 32, 2) - nodes
        loops = nodes + torch.arange(extra_edges) % extra_nodes

        def grown(tensor: Tensor, value: int = 0) -> Tensor:
            return torch.cat([tensor, tensor.new_full((extra_nodes, *tensor.shape[1:]), value)])

        return self._replace(
            positions=grown(self.positions),
            particle_types=grown(self.particle_types, KINEMATIC),
            material=grown(self.material),
            acceleration=grown(self.acceleration),
            edge_index=torch.cat([self.edge_index, loops.expand(2, -1)], dim=1),
        )


def _run_block(block: Block, nodes: Tensor, edges: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Tensor, Tensor]:
    pieces = [edges]
    return block(nodes, pieces, [senders], [receivers]), pieces[0]


class Loss(nn.Module):
    """Squared error of the normalised acceleration, summed over axes and moving particles, times `loss_weight`."""

    def __init__(self, simulator: Simulator, precision: str = "fp32", checkpoint_activations: bool = False) -> None:
        super().__init__()
        self.simulator, self.precision = simulator, precision
        # One compilation serves all blocks. On a CPU it would take longer than short runs do, for little.
        self.run_block: Any = compiled(_run_block, 0) if simulator.embedding.weight.is_cuda else _run_block
        if checkpoint_activations:
            self.run_block = partial(checkpoint, self.run_block, use_reentrant=False, preserve_rng_state=False)

    def forward(self, *tensors: Tensor) -> Tensor:
        simulator, device = self.simulator, self.simulator.embedding.weight.device
        batch = Inputs(*(tensor.to(device, non_blocking=True) for tensor in tensors))
        bounds = simulator.features.bounds.to(batch.positions)
        with autocast(device, self.precision):
            nodes, [edges], [senders], [receivers], near_wall = simulator.encode(
                batch.positions, batch.particle_types, batch.material, bounds, [batch.edge_index]
            )
            for block in simulator.blocks:
                nodes, edges = self.run_block(block, nodes, edges, senders, receivers)
            output = simulator.decoder(nodes, [edges], [senders], [receivers], near_wall)
        error = output - simulator.features.normalise(batch.acceleration)
        return (error * (batch.particle_types != KINEMATIC)[:, None]).square().sum() * batch.loss_weight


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


class ReplayedLoss(nn.Module):
    """`loss` on a GPU, with its forward and backward pass in one CUDA graph for each padded size."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss, self.weights = loss, list(loss.parameters())
        # The recording uses the same memory under other names, which have none of DDP's hooks or streams.
        self.aliases = {name: weight.detach().requires_grad_() for name, weight in loss.named_parameters()}
        self.replay = Replayer(self._gradients_then_loss)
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
