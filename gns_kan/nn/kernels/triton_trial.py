"""A trial of the Triton KAN kernel against the definition, as Triton has miscompiled it for some layers and GPUs."""

import logging
from functools import cache

import torch
from torch import Tensor

from gns_kan.nn.spline import Grid, basis, basis_backward

log = logging.getLogger(__name__)

TRIAL_VALUES = 2**24
"""Of the basis, in a trial. For the usual layers, that is enough rows to fill a GPU."""
TOLERANCES = {"fp32": 1e-4, "tf32": 4e-3, "bf16": 2e-2}
"""Relative, and well above what rounding gives."""


def passes_trial(weight: Tensor, grid: Grid) -> bool:
    """Whether the kernel is right for layers like this one, at the present precision. The first call waits for it."""
    precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "fp32"
    if weight.dtype != torch.float32:
        precision = "bf16"
    return _passes(weight.shape, weight.dtype, weight.device, grid, precision)


@cache
def _passes(shape: torch.Size, dtype: torch.dtype, device: torch.device, grid: Grid, precision: str) -> bool:
    from gns_kan.nn.kernels import kan_triton

    inputs, functions, outputs = shape
    rows = min(2**15, max(64, TRIAL_VALUES // (inputs * functions)))
    generator = torch.Generator(device).manual_seed(0)
    places = torch.rand(rows, inputs, generator=generator, device=device) * (grid.size + 8) - 3
    x = (places - grid.shift) / grid.scale
    weight = torch.randn(shape, generator=generator, device=device).to(dtype)
    grad = torch.randn(rows, outputs, generator=generator, device=device)
    found = kan_triton.forward(x, weight, grid), *kan_triton.backward(x, weight, grad, grid)
    expected = _by_definition(x.double(), weight.double(), grad.double(), grid)
    errors = [(ours - true).norm() / true.norm() for ours, true in zip(found, expected, strict=True)]
    error = torch.stack(errors).max().item()
    if error < TOLERANCES[precision]:
        return True
    log.warning(
        "Warning: on this GPU the triton kernel is %.1e off for a KAN layer of %d inputs and %d outputs, "
        "so such layers use the torch kernel",
        error,
        inputs,
        outputs,
    )
    return False


def _by_definition(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the gradients of `x` and of the `weight`."""
    values = basis(x, *grid)
    y = torch.einsum("rbi,ibo->ro", values, weight)
    grad_x = basis_backward(x, torch.einsum("ro,ibo->rbi", grad, weight), *grid)
    return y, grad_x, torch.einsum("rbi,ro->ibo", values, grad)
