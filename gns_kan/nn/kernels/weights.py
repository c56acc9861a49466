"""A network's parameters as the CPU's kernels take them."""

from typing import NamedTuple

from torch import Tensor


class Layer(NamedTuple):
    """`activation(x) @ weight.T + bias`, plus any cubic splines of `x`. See `KANLinear`."""

    activation: str
    """identity, silu or relu."""
    weight: Tensor
    """[outputs, inputs]."""
    bias: Tensor | None = None
    splines: Tensor | None = None
    """[outputs, inputs, count]."""
    scaler: Tensor | None = None
    scale: float = 0.0
    shift: float = 0.0

    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self[1:5] if tensor is not None]

    def like(self) -> "Layer":
        """With new tensors, which are not filled."""
        return Layer(self.activation, *[None if tensor is None else tensor.new_empty(tensor.shape) for tensor in self[1:5]])


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    epsilon: float
