"""The multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from gns_kan.nn.fused import is_plain
from gns_kan.nn.kernels.linear import linear
from gns_kan.nn.kernels.operands import Layer
from gns_kan.nn.network import Network

ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU}
_NAMES = {kind: name for name, kind in ACTIVATIONS.items()}


class MLP(Network):
    """Linear layers of the given `widths` (inputs first), with "silu" or "relu" between them."""

    def __init__(self, widths: Sequence[int], activation: str = "silu") -> None:
        super().__init__()
        if len(widths) < 2 or min(widths) < 1:
            raise ValueError(f"an MLP needs at least two positive widths, got {list(widths)}")
        if activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {activation!r}, expected one of {', '.join(ACTIVATIONS)}")
        self.layers = nn.ModuleList(nn.Linear(n_in, n_out) for n_in, n_out in pairwise(widths))
        self.activation = ACTIVATIONS[activation]()

    def forward(self, x: Tensor) -> Tensor:
        return self.later_layers(linear(x, self.layers[0].weight, self.layers[0].bias))  # type: ignore[arg-type]

    def first_weight(self) -> Tensor:
        return self.layers[0].weight.t()  # type: ignore[operator]

    def first_product(self, x: Tensor, weight: Tensor) -> Tensor:
        return linear(x, weight.t(), None)

    def add_first_bias(self, hidden: Tensor) -> Tensor:
        return hidden + self.layers[0].bias  # type: ignore[operator]

    def kernel_layers(self) -> list[Layer] | None:
        activation = _NAMES.get(type(self.activation))
        layers = list[Any](self.layers)
        if activation is None or not all(is_plain(layer, nn.Linear) for layer in layers):
            return None
        return [
            Layer(activation if index else "identity", layer.weight, layer.bias) for index, layer in enumerate(layers)
        ]

    def later_layers(self, hidden: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            if index > 0:
                hidden = linear(self.activation(hidden), layer.weight, layer.bias)  # type: ignore[arg-type]
        return hidden
