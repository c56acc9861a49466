"""Linear layers by the faster of torch's two CPU libraries.

Torch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. There oneDNN is faster;
on AMD processors without AVX-512 it is not. The choice goes by a rule, not a timing, so that runs repeat exactly.
"""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SMALLEST = 2**25
"""The fewest multiplications for which oneDNN is used. It generates code for each new shape, which takes time."""


@cache
def prefers_onednn() -> bool:
    processor = Path("/proc/cpuinfo")
    has_avx512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and processor.exists() and "AuthenticAMD" in processor.read_text()


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight.contiguous(), bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors  # the weight's gradient stays with MKL: oneDNN would need a transposed copy
        return linear(grad, weight.T, None), grad.T @ x, grad.sum(0) if ctx.needs_input_grad[2] else None


@torch.jit.unused
def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """The product by oneDNN, or None where torch's own is faster or is needed."""
    eager_cpu = x.is_cpu and not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")
    if not eager_cpu or x.dtype != torch.float32 or x.dim() != 2:
        return None
    if len(x) * weight.numel() >= SMALLEST and prefers_onednn():
        return _OneDNNLinear.apply(x, weight, bias)
    return None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`."""
    y = None if torch.jit.is_scripting() else _onednn_linear(x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias) if y is None else y
