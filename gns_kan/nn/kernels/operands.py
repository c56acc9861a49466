"""What the CPU's kernels take and give. Every tensor is contiguous, and all but indices are float32."""

from typing import NamedTuple

import torch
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
        return [tensor for tensor in (self.weight, self.bias, self.splines, self.scaler) if tensor is not None]

    def empty_like(self) -> "Layer":
        bias, splines, scaler = (None if tensor is None else torch.empty_like(tensor) for tensor in self[2:5])
        return Layer(self.activation, torch.empty_like(self.weight), bias, splines, scaler)


class Norm(NamedTuple):
    """A layer norm."""

    weight: Tensor
    bias: Tensor
    epsilon: float


class Inputs(NamedTuple):
    """Those of a network on rows. If the rows are edges, the last three are given."""

    x: Tensor
    """[rows, width]."""
    before: Tensor | None = None
    """[rows, any width]: columns that go before those of `x`."""
    residual: bool = False
    """Whether `x` is added to the output."""
    projected: Tensor | None = None
    """[nodes, 2 * hidden width, padded]: what each node adds to the first layer as a receiver, and then as a sender."""
    senders: Tensor | None = None
    receivers: Tensor | None = None


class Gradients(NamedTuple):
    x: Tensor | None
    before: Tensor | None
    projected: Tensor | None
    packed: Tensor
    """Of the packed weights."""
