"""The definition in PyTorch, a block of rows at a time: any order, dtype and device."""

from typing import Any

import torch
from torch import Tensor

from gns_kan.nn.compiling import compiled
from gns_kan.nn.spline import Grid, basis, basis_backward

COMPILE_FROM = 2**18
"""Basis values in a call. Below this, compiling takes longer than it is likely to save."""


def block_rows(x: Tensor, weight: Tensor) -> int:
    """Rows whose basis stays in a CPU's cache, or is large enough to fill a GPU."""
    return max(64, (1 << (26 if x.is_cuda else 20)) // (weight.shape[0] * weight.shape[1]))


def in_traced_blocks(product: Any, x: Tensor, matrix: Tensor) -> Tensor:
    """`product(x, matrix)` as a loop over cache-sized blocks that `torch.export` keeps, for any number of rows."""
    if x.is_cuda or torch.__version__ < "2.13":  # an older Inductor cannot compile the loop
        return product(x, matrix)
    rows = x.shape[0]
    size = max(64, 2**18 // matrix.shape[0])
    count: Any = torch.full((), rows // size + 1).item()  # Inductor's loop needs a symbol of its own as its length
    torch._check(count > 0)
    padded = x[torch.arange(count * size).view(count, size).clamp(max=rows - 1)]
    (blocks,) = torch.ops.higher_order.map_impl(lambda *operands: [product(*operands)], [padded], [matrix])
    return blocks.flatten(0, 1)[torch.arange(rows)]


def _expand(x: Tensor, grid: Grid, dtype: torch.dtype) -> Tensor:
    return basis(x, *grid).to(dtype)


def _contract(x: Tensor, grad: Tensor, grid: Grid) -> Tensor:
    return basis_backward(x, grad, *grid)


_EAGER = _expand, _contract
_COMPILED = compiled(_expand, 0, -1), compiled(_contract, 0, -1)


def _plan(x: Tensor, weight: Tensor) -> tuple[Any, Any, list[tuple[slice, Tensor]]]:
    """The two element-wise functions, compiled or not, and the blocks of rows."""
    fast = x.numel() * weight.shape[1] >= COMPILE_FROM and not torch.is_grad_enabled()
    count = len(x) // block_rows(x, weight) + 1  # of equal size: a last block of one row would compile anew
    blocks = [slice(len(x) * index // count, len(x) * (index + 1) // count) for index in range(count)]
    # Detached, a block is no view, so the compiled code does not depend on where in `x` it lies.
    expand, contract = _COMPILED if fast else _EAGER
    return expand, contract, [(rows, x[rows].detach() if fast else x[rows]) for rows in blocks]


def _matrix(weight: Tensor) -> Tensor:
    return weight.transpose(0, 1).flatten(0, 1)


def forward(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    expand, _, blocks = _plan(x, weight)
    matrix = _matrix(weight)
    y = x.new_empty(len(x), weight.shape[2])
    for rows, block in blocks:
        y[rows] = expand(block, grid, weight.dtype).flatten(1) @ matrix
    return y


def backward(x: Tensor, weight: Tensor, grad: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    expand, contract, blocks = _plan(x, weight)
    matrix = _matrix(weight)
    shape = weight.shape[1], weight.shape[0]
    grad_x = torch.empty_like(x)
    grad_matrix = x.new_zeros(matrix.shape)
    for rows, block in blocks:
        grad_y = grad[rows].to(weight.dtype)
        grad_matrix += expand(block, grid, weight.dtype).flatten(1).T @ grad_y
        grad_basis = (grad_y @ matrix.T).unflatten(1, shape)
        grad_x[rows] = contract(block, grad_basis, grid)
    return grad_x, grad_matrix.unflatten(0, shape).transpose(0, 1)
