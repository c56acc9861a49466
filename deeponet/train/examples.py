"""A split in the form that steps need, and the losses on it.

With a POD trunk, a sample's target is its coefficients on the modes. The modes are orthonormal, so the squared error
over all points is that of the coefficients plus the truncation error. A step then costs the same for any number of
points.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deeponet.data.splits import Split
from deeponet.model.calibration import fit_linear
from deeponet.model.network import DeepONet, as_tensor

SMALLEST_NORM = 1e-3
"""A share of the mean norm. Smaller norms are raised to it, so that a sample of zeros cannot swamp a relative loss."""


@dataclass(frozen=True, kw_only=True)
class Examples:
    """The encoded samples of a split. Each output field is in units of the model's `field_scale`."""

    features: list[Tensor]
    """[samples, features] for each input."""
    targets: Tensor
    """[samples, modes] for a POD trunk, else [samples, points, fields]."""
    points: Tensor
    """[points, dim], scaled."""
    norms: Tensor
    """[samples]: the L2 norm of the true outputs, over all points and fields."""
    truncation_errors: Tensor
    """[samples]: the squared norm of what lies outside the POD modes, which no branch can remove."""

    def __len__(self) -> int:
        return len(self.norms)

    def to(self, device: torch.device) -> "Examples":
        """In float32, on `device`."""
        tensors = {name: tensor.float().to(device) for name, tensor in vars(self).items() if name != "features"}
        return Examples(features=[features.float().to(device) for features in self.features], **tensors)

    def squared_errors(self, model: DeepONet, rows: Tensor, columns: Tensor | None = None) -> Tensor:
        """[rows], summed over points and fields; estimated from the points `columns`, if they are given."""
        coefficients = model.branches([features[rows] for features in self.features])
        if self.targets.dim() == 2:
            return (coefficients - self.targets[rows]).square().sum(1) + self.truncation_errors[rows]
        points = self.points if columns is None else self.points[columns]
        targets = self.targets[rows] if columns is None else self.targets[rows[:, None], columns]
        return (model.trunk(coefficients, points) - targets).square().sum((1, 2)) * (len(self.points) / len(points))

    @torch.no_grad()
    def relative_error(self, model: DeepONet) -> float:
        """The mean over the samples of the relative L2 error."""
        blocks = torch.arange(len(self), device=self.norms.device).split(256)
        squares = torch.cat([self.squared_errors(model, rows) for rows in blocks])
        return float((squares.sqrt() / self.norms).mean())


def encode_split(model: DeepONet, split: Split, basis: Tensor | None) -> Examples:
    """The split as examples, a block of samples at a time. `basis` is a POD trunk's mean and modes."""
    blocks = []
    size = max(1, 2**22 // split.outputs[0].size)
    all_inputs = [as_tensor(values) for values in split.flat_inputs()]
    all_outputs = as_tensor(split.outputs)
    for start in range(0, len(split), size):
        inputs = [values[start : start + size] for values in all_inputs]
        outputs = all_outputs[start : start + size]
        norms = (outputs / model.field_scale).flatten(1).norm(dim=1)
        scaled = (outputs - model.field_shift) / model.field_scale
        if basis is None:
            targets = scaled.float()
            truncation_errors = torch.zeros_like(norms)
        else:
            centred = scaled.flatten(1) - basis[:, 0]
            targets = centred @ basis[:, 1:]
            truncation_errors = (centred - targets @ basis[:, 1:].T).square().sum(1)
        blocks.append((targets, norms, truncation_errors, *model.encode(inputs)))
    targets, norms, truncation_errors, *features = map(torch.cat, zip(*blocks, strict=True))
    return Examples(
        features=features,
        targets=targets,
        points=model.scale_points(as_tensor(split.points.coordinates)),
        norms=norms.clamp(min=SMALLEST_NORM * (float(norms.mean()) or 1)),
        truncation_errors=truncation_errors,
    )


def fit_remainder(model: DeepONet, train: Examples, valid: Examples) -> None:
    """Set a POD model's linear map, and the scale of what that leaves to the branches."""
    if model.has_linear:
        features = torch.cat(train.features, dim=1)
        valid_features = torch.cat(valid.features, dim=1)
        model.linear.copy_(fit_linear(features, train.targets, valid_features, valid.targets))
    remainder = train.targets - model.linear_part(train.features)
    model.branch_scale.copy_(remainder.std(0).max().clamp(min=1e-9 * float(train.targets.std(0).max())))


def in_branch_units(model: DeepONet, examples: Examples) -> Examples:
    """For a POD trunk: the examples with the linear map subtracted, in the units of the branches' output."""
    if examples.targets.dim() > 2:
        return examples
    scale = model.branch_scale
    remainder = examples.targets - model.linear_part(examples.features)
    return replace(
        examples,
        targets=remainder / scale,
        norms=examples.norms / scale,
        truncation_errors=examples.truncation_errors / scale**2,
    )
