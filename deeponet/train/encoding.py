"""Turning a split into examples, and fitting a POD model's linear map on them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deeponet.data.layouts import on_own_points
from deeponet.data.samples import Split
from deeponet.model.calibration import fit_linear
from deeponet.model.network import DeepONet, as_tensor
from deeponet.model.parts import PodTrunk
from deeponet.train.examples import Examples, ModalExamples, OwnPointExamples, SharedPointExamples

BLOCK_VALUES = 2**22
SMALLEST_NORM = 1e-3
"""A share of the mean norm. Smaller norms are raised to it, so that a sample of zeros cannot swamp a relative loss."""
FEWEST_VALUES = 8
"""Fewer values of a sample with gaps or its own points say little about its norm, so it takes the usual one."""


def basis_for(split: Split, train: Split, basis: Tensor | None) -> Tensor | None:
    """The POD `basis` of the training points, if the split is complete on those same points."""
    on_basis = split.is_complete() and np.array_equal(split.points.coordinates, train.points.coordinates)
    return basis if on_basis else None


def point_examples(model: DeepONet, split: Split) -> Examples:
    """The examples for a trunk that is a network."""
    if split.points.own:
        split = on_own_points(split)
    targets = torch.cat([scaled.float() for _, scaled in _scaled_blocks(model, split)])
    points = model.scale_points(as_tensor(split.points.coordinates)).nan_to_num()
    if not split.points.own:
        return SharedPointExamples(**_common_parts(model, split), targets=targets, points=points)
    counts = as_tensor(split.measured().sum(axis=1))
    return OwnPointExamples(**_common_parts(model, split), targets=targets, points=points, counts=counts)


def modal_examples(model: DeepONet, split: Split, basis: Tensor | None) -> ModalExamples:
    """The examples for a POD trunk. `basis` is as `basis_for` gives it."""
    if basis is None:
        triangles = _qr_triangles(model, split)
        modes = model.layout.modes
        return ModalExamples(
            **_common_parts(model, split),
            factors=triangles[:, :modes, :-1],
            targets=triangles[:, :modes, -1],
            truncation_errors=triangles[:, modes:, -1].square().sum(1),
        )
    targets = []
    truncation_errors = []
    for _, scaled in _scaled_blocks(model, split):
        centred = scaled.flatten(1) - basis[:, 0]
        targets.append(centred @ basis[:, 1:])
        truncation_errors.append((centred - targets[-1] @ basis[:, 1:].T).square().sum(1))
    return ModalExamples(
        **_common_parts(model, split), targets=torch.cat(targets), truncation_errors=torch.cat(truncation_errors)
    )


def _qr_triangles(model: DeepONet, split: Split) -> Tensor:
    """[samples, at most modes + 1, modes + 1]: R of the modes and a sample's centred values, side by side."""
    assert isinstance(model.trunk, PodTrunk)
    points = model.scale_points(as_tensor(split.points.coordinates)).nan_to_num()
    shared_basis = None if split.points.own else model.trunk.basis(points)
    triangles = []
    for rows, scaled in _scaled_blocks(model, split, copies=1 + model.layout.modes):
        if shared_basis is None:
            basis = model.trunk.basis(points[rows].flatten(0, 1)).unflatten(0, scaled.shape[:2])
        else:
            basis = shared_basis.expand(len(scaled), -1, -1, -1)
        system = torch.cat([basis[..., 1:], scaled[..., None] - basis[..., :1]], dim=3)
        system.masked_fill_(scaled.isnan()[..., None], 0)
        triangles.append(torch.linalg.qr(system.flatten(1, 2), mode="r").R)
    return torch.cat(triangles)


def _scaled_blocks(model: DeepONet, split: Split, copies: int = 1) -> Iterator[tuple[slice, Tensor]]:
    """The rows and the scaled outputs of one block of samples at a time, so small that `copies` of it fit."""
    size = max(1, BLOCK_VALUES // (copies * split.outputs[0].size))
    for start in range(0, len(split), size):
        rows = slice(start, start + size)
        yield rows, (as_tensor(split.outputs[rows]) - model.field_shift) / model.field_scale


def _common_parts(model: DeepONet, split: Split) -> dict[str, Any]:
    """What all kinds of examples have."""
    inputs = split.flat_inputs()
    blocks = []
    for rows, scaled in _scaled_blocks(model, split):
        squares = (as_tensor(split.outputs[rows]) / model.field_scale).square().nansum((1, 2))
        features = model.encode([as_tensor(values[rows]) for values in inputs])
        blocks.append((squares, (~scaled.isnan()).sum((1, 2)), *features))
    squares, counts, *features = map(torch.cat, zip(*blocks, strict=True))
    if not split.is_complete():
        squares = torch.where(counts < FEWEST_VALUES, counts * squares.sum() / counts.sum(), squares)
    norms = squares.sqrt()
    return {
        "features": features,
        "norms": norms.clamp(min=SMALLEST_NORM * (float(norms.mean()) or 1)),
        "values_per_sample": float(counts.double().mean()),
    }


def fit_remainder(model: DeepONet, train: ModalExamples, valid: ModalExamples) -> None:
    """Set a POD model's linear map, and the scale of what that leaves to the branches."""
    if model.has_linear:
        valid_features = torch.cat(valid.features, dim=1)

        def validation_error(matrix: Tensor) -> float:
            return float((valid.as_targets(valid_features @ matrix) - valid.targets).norm(dim=1).mean())

        model.linear.copy_(fit_linear(torch.cat(train.features, dim=1), train.targets, validation_error))
    remainder = train.targets - model.linear_part(train.features)
    model.branch_scale.copy_(remainder.std(0).max().clamp(min=1e-9 * float(train.targets.std(0).max())))


def in_branch_units(model: DeepONet, examples: ModalExamples) -> ModalExamples:
    """The examples with the linear map subtracted, in the units of the branches' output."""
    scale = model.branch_scale
    linear = model.linear_part(examples.features).expand(len(examples), model.layout.modes)
    return replace(
        examples,
        targets=(examples.targets - examples.as_targets(linear)) / scale,
        norms=examples.norms / scale,
        truncation_errors=examples.truncation_errors / scale**2,
    )
