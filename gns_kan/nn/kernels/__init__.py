"""`basis(x) @ weight` and its gradients, without ever holding the basis of all rows.

`kan_torch`, `kan_numba` and `kan_triton` each have `forward(x, weight, grid)` and `backward(x, weight, grad, grid)`,
where `x` is a contiguous [rows, inputs] and `weight` is [inputs, basis, outputs]. Products run in the dtype of
`weight`. `kan_numba_dense` serves deeponet's small batches, and has its own interface. `tiles` runs whole
networks on a CPU, for `nn.fused`.
"""

from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gns_kan.nn.kernels.triton_trial import passes_trial
from gns_kan.nn.spline import Grid

_MODULES = {"torch": "kan_torch", "numba": "kan_numba", "triton": "kan_triton"}
_choice = "auto"


def use_kernel(name: str) -> None:
    """Choose "auto", "torch", "numba" or "triton". Layers that a kernel does not cover use "torch"."""
    global _choice
    if name != "auto" and name not in _MODULES:
        raise ValueError(f"unknown KAN kernel {name!r}, expected auto, {', '.join(_MODULES)}")
    _choice = name


@torch.jit.unused
def kernels_allowed(values: Tensor) -> bool:
    """Whether Numba's kernels may stand in for built-in operators on these values."""
    if torch.compiler.is_compiling() or not values.is_cpu or _choice not in ("auto", "numba"):
        return False
    recorded = torch._C._are_functorch_transforms_active() or torch._C._is_tracing() or forward_ad._current_level >= 0
    return not recorded and values.dtype in (torch.float32, torch.float64)


def kernels_take(values: Tensor) -> bool:
    """The same, for the kernels that have float32 only."""
    return kernels_allowed(values) and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _kernel(x: Tensor, weight: Tensor, grid: Grid) -> Any:
    name = "torch"
    # With gradients enabled this is a backward pass that will itself be differentiated.
    if grid.order == 3 and x.dtype == torch.float32 and len(x) and not torch.is_grad_enabled():
        if x.is_cuda and _takes_triton(x.device) and passes_trial(weight, grid):
            name = "triton"
        elif _choice in ("auto", "numba") and x.is_cpu and weight.dtype == torch.float32:
            name = "numba"
    return import_module(f"{__name__}.{_MODULES[name]}")


def _takes_triton(device: torch.device) -> bool:
    return _choice == "triton" and torch.cuda.get_device_capability(device)[0] >= 8


def _forward(x: Tensor, weight: Tensor, size: int, order: int, scale: float, shift: float) -> Tensor:
    grid = Grid(size, order, scale, shift)
    with torch.no_grad():
        return _kernel(x, weight, grid).forward(x.contiguous(), weight, grid)


def _backward(
    x: Tensor, weight: Tensor, grad: Tensor, size: int, order: int, scale: float, shift: float
) -> tuple[Tensor, Tensor]:
    grid = Grid(size, order, scale, shift)
    grad_x, grad_weight = _kernel(x, weight, grid).backward(x.contiguous(), weight, grad.contiguous(), grid)
    return grad_x, grad_weight.contiguous()


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    x, weight, *ctx.grid = inputs
    ctx.save_for_backward(x, weight)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save(ctx, inputs)
        return _forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, run: Any = _backward) -> tuple[Tensor | None, ...]:
        return *run(*ctx.saved_tensors, grad, *ctx.grid), *[None] * len(ctx.grid)


# The same as operators, which are opaque to torch.compile. Eager calls do without the dispatcher's overhead.
_backward_operator = torch.library.custom_op("gns_kan::kan_backward", _backward, mutates_args=())
_backward_operator.register_fake(lambda x, weight, *rest: (x.new_empty(x.shape), x.new_empty(weight.shape)))
_operator = torch.library.custom_op("gns_kan::kan_forward", _forward, mutates_args=())
_operator.register_fake(lambda x, weight, *grid: x.new_empty(x.shape[0], weight.shape[2]))
_operator.register_autograd(partial(_Product.backward, run=_backward_operator), setup_context=_save)


def basis_product(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    """[rows, inputs], [inputs, basis, outputs] -> [rows, outputs]. Saves only its arguments for backward."""
    if (x.shape[1], grid.size + grid.order + 1) != weight.shape[:2] or x.device != weight.device:
        raise ValueError(
            f"inputs {list(x.shape)} on {x.device} do not fit a KAN weight {list(weight.shape)} on {weight.device}"
        )
    if torch.is_autocast_enabled(x.device.type) and weight.dtype == torch.float32:
        # The position within an interval needs more digits than the product does.
        x = x.float()
        weight = weight.to(torch.get_autocast_dtype(x.device.type))
    elif x.dtype != weight.dtype:
        raise TypeError(f"a KAN layer with {weight.dtype} weights got {x.dtype} inputs")
    return (_operator if torch.compiler.is_compiling() else _Product.apply)(x, weight, *grid)
