"""A learned function that can be applied to edges without joining each edge's inputs first."""

import torch
from torch import Tensor, nn

from gns_kan.nn.fused import Fusable

Projected = tuple[Tensor, Tensor, Tensor]
"""What the nodes add as receivers, what they add as senders, and the weight for the edges' own inputs."""


class Network(Fusable):
    """A stack of layers whose first is a sum over its inputs, as in both KANs and MLPs."""

    def on_rows(self, x: Tensor) -> Tensor:
        """`self(x)` for many rows of a narrow network, as in a graph."""
        if not torch.jit.is_scripting():
            return self.by_kernels(self.forward, x)
        return self.forward(x)

    def first_weight(self) -> Tensor:
        """[inputs, ..., outputs]."""
        raise NotImplementedError

    def first_product(self, x: Tensor, weight: Tensor) -> Tensor:
        """What the inputs `x` [rows, some inputs] add to the first layer, given their part of the weight."""
        raise NotImplementedError

    def add_first_bias(self, hidden: Tensor) -> Tensor:
        return hidden

    def later_layers(self, hidden: Tensor) -> Tensor:
        """The network's output, given the first layer's."""
        raise NotImplementedError

    def project_nodes(self, nodes: Tensor) -> Projected:
        """Prepare `edge_messages`: apply the first layer to each node once, however many edges it has."""
        width = nodes.shape[1]
        weight = self.first_weight()
        receiver_weight, sender_weight, edge_weight = weight.split([width, width, weight.shape[0] - 2 * width])
        both = self.first_product(nodes, torch.cat([receiver_weight, sender_weight], dim=-1))
        as_receiver, as_sender = both.chunk(2, dim=1)
        return self.add_first_bias(as_receiver).contiguous(), as_sender.contiguous(), edge_weight

    def edge_messages(self, projected: Projected, receivers: Tensor, senders: Tensor, edges: Tensor) -> Tensor:
        """`self(cat([nodes[receivers], nodes[senders], edges], 1))`, without building that input."""
        as_receiver, as_sender, edge_weight = projected
        hidden = as_receiver.index_select(0, receivers)
        hidden += as_sender.index_select(0, senders)
        hidden += self.first_product(edges, edge_weight)
        return self.later_layers(hidden)


class PlainNetwork(Network):
    """Any module from [rows, inputs] to [rows, outputs]. Its layers are unknown, so an edge's inputs are joined."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)

    def project_nodes(self, nodes: Tensor) -> Projected:
        return nodes, nodes, nodes.new_empty([0])

    def edge_messages(self, projected: Projected, receivers: Tensor, senders: Tensor, edges: Tensor) -> Tensor:
        as_receiver, as_sender, _ = projected
        inputs = [as_receiver.index_select(0, receivers), as_sender.index_select(0, senders), edges]
        return self.module(torch.cat(inputs, dim=1))
