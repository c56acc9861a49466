"""What KANs and MLPs share: the first layer of each is a sum over its inputs."""

import torch
from torch import Tensor, nn


class Network(nn.Module):
    """A stack of layers whose first can be applied to part of its inputs."""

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

    def project_nodes(self, table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Prepare `edge_messages`: apply the first layer to each row of `table` once, however many pairs it is in."""
        width = table.shape[1]
        weight = self.first_weight()
        left, right, own = weight.split([width, width, weight.shape[0] - 2 * width])
        as_left, as_right = self.first_product(table, torch.cat([left, right], dim=-1)).chunk(2, dim=1)
        return self.add_first_bias(as_left).contiguous(), as_right.contiguous(), own

    def edge_messages(
        self, projected: tuple[Tensor, Tensor, Tensor], left: Tensor, right: Tensor, own: Tensor
    ) -> Tensor:
        """`self(cat([table[left], table[right], own], 1))`, without building that input."""
        as_left, as_right, weight = projected
        hidden = as_left.index_select(0, left)
        hidden += as_right.index_select(0, right)
        hidden += self.first_product(own, weight)
        return self.later_layers(hidden)
