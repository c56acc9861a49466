"""Equal and opposite forces on the two ends of each edge."""

from typing import Any, NamedTuple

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
            graph = _Graph(senders, receivers, masses, scale, totals.shape[0])
            if torch.is_grad_enabled():
                return totals + _Shared.apply(forces, graph, False)
            totals = totals.contiguous()
            graph.share(totals, forces.contiguous(), backward=False)
            return totals
    forces = scale * forces
    if masses is None:
        return totals.index_add_(0, receivers, forces).index_add_(0, senders, -forces)
    sender_mass = masses.index_select(0, senders)
    share = 2 * sender_mass / (sender_mass + masses.index_select(0, receivers))
    return totals.index_add_(0, receivers, forces * share).index_add_(0, senders, forces * (share - 2))


class _Graph(NamedTuple):
    senders: Tensor
    receivers: Tensor
    masses: Tensor | None
    scale: float
    nodes: int

    def share(self, totals: Tensor, forces: Tensor, backward: bool) -> None:
        from gns_kan.model.radius_graph.edges_numba import share_forces  # Numba takes long to import

        ends = self.senders.contiguous().numpy(), self.receivers.contiguous().numpy()
        masses = np.empty(0, np.float32) if self.masses is None else self.masses[:, 0].contiguous().numpy()
        share_forces(totals.numpy(), forces.numpy(), ends, masses, self.scale, backward)


class _Shared(torch.autograd.Function):
    """By a kernel, the nodes' sums of the forces; or if `transposed`, their gradient. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, graph: _Graph, transposed: bool) -> Tensor:
        ctx.graph = graph
        ctx.transposed = transposed
        values = values.contiguous()
        result = values.new_zeros(len(graph.senders) if transposed else graph.nodes, values.shape[1])
        totals, forces = (values, result) if transposed else (result, values)
        graph.share(totals, forces, backward=transposed)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Shared.apply(grad, ctx.graph, not ctx.transposed), None, None
