"""Filling the gaps of samples whose principal components are known. It is scriptable, as exports use it."""

import torch
from torch import Tensor


def fill_gaps(centred: Tensor, directions: Tensor, deviations: Tensor, noise: Tensor) -> Tensor:
    """`centred` [samples, columns], with each NaN replaced by its expected value given the sample's other columns.

    A sample is taken to be `D z + e`, with orthonormal `directions` D [columns, components]. The components z and the
    white noise e are Gaussian, with the standard `deviations` [components] and `noise`. If G holds the rows of D at
    the gaps, and x is the sample with zeros there, the expected z solves `(I - G'G + (noise / deviations)^2) z = D'x`.
    """
    missing = centred.isnan()
    filled = centred.masked_fill(missing, 0.0)
    widest = int(missing.sum(1).max())
    components = directions.shape[1]
    diagonal = torch.diag(1 + (noise / deviations).square())
    block = max(1, 4194304 // (centred.shape[1] + (widest + components) * components))
    for rows in missing.any(1).nonzero().flatten().split(block):
        is_gap, columns = missing[rows].to(centred.dtype).topk(widest, dim=1)
        at_gaps = directions[columns] * is_gap.unsqueeze(2)
        known = filled[rows]
        weights = torch.linalg.solve(diagonal - at_gaps.transpose(1, 2) @ at_gaps, (known @ directions).unsqueeze(2))
        filled[rows] = known.scatter_add(1, columns, (at_gaps @ weights).squeeze(2))
    return filled


def has_gaps(values: Tensor) -> bool:
    if not torch.jit.is_scripting():
        values = _whole_batch(values)
    return bool(values.isnan().any())


@torch.jit.unused
def _whole_batch(values: Tensor) -> Tensor:
    """Under `torch.vmap`, only the values of the whole batch can decide a branch."""
    return torch.func.debug_unwrap(values)
