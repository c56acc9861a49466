"""Equal and opposite forces on the two ends of each edge."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gns_kan.nn.kernels import kernels_take


def add_pair_forces(
    totals: Tensor, forces: Tensor, senders: Tensor, receivers: Tensor, masses: Tensor | None = None
) -> Tensor:
    """Add each edge's force to its receiver, and take it from its sender.

    With `masses` [nodes, 1], each of the two gets a share in proportion to the other's mass, which conserves momentum.
    """
    scale = 0.2  # about 20 of them add up at a node
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
        if kernels_take(forces) and (masses is None or not masses.requires_grad):
            return totals + _Shared.apply(forces, (senders, receivers, masses, scale, totals.shape[0]), False)
    forces = scale * forces
    if masses is None:
        return totals.index_add_(0, receivers, forces).index_add_(0, senders, -forces)
    sender_mass = masses.index_select(0, senders)
    share = 2 * sender_mass / (sender_mass + masses.index_select(0, receivers))
    return totals.index_add_(0, receivers, forces * share).index_add_(0, senders, forces * (share - 2))


class _Shared(torch.autograd.Function):
    """By a kernel, the nodes' sums of the forces; or if `transposed`, their gradient. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, graph: Any, transposed: bool) -> Tensor:
        from gns_kan.model.radius_graph.edges_numba import share_forces  # Numba takes long to import

        ctx.graph = graph
        ctx.transposed = transposed
        senders, receivers, masses, scale, nodes = graph
        given = values.contiguous().numpy()
        result = np.zeros((senders.shape[0] if transposed else nodes, given.shape[1]), np.float32)
        totals, forces = (given, result) if transposed else (result, given)
        ends = senders.contiguous().numpy(), receivers.contiguous().numpy()
        weights = np.empty(0, np.float32) if masses is None else masses.float().flatten().contiguous().numpy()
        share_forces(totals, forces, ends, weights, scale, transposed)
        return torch.from_numpy(result)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Shared.apply(grad, ctx.graph, not ctx.transposed), None, None
