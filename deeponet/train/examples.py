"""A split in the form that steps need, and the losses on it.

With a POD trunk a sample is its coefficients and the norm of what the modes leave. Its error over all points then
follows from those alone, so that a step costs the same for any number of points.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deeponet.data.splits import Split
from deeponet.model.calibration import fit_linear
from deeponet.model.network import DeepONet, as_tensor

SMALLEST_NORM = 1e-3
"""Of the mean norm. A relative loss counts smaller samples as this large, or one of zeros would be all of it."""


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Each field is in units of its `field_scale`."""

    features: list[Tensor]
    targets: Tensor
    """[samples, modes] for a POD trunk, else [samples, points, fields]."""
    points: Tensor
    norms: Tensor
    """[samples], of the whole outputs."""
    leftovers: Tensor
    """[samples], the squared error that no branch can remove."""

    def __len__(self) -> int:
        return len(self.norms)

    def to(self, device: torch.device) -> "Examples":
        tensors = {name: each.float().to(device) for name, each in vars(self).items() if name != "features"}
        return Examples(features=[each.float().to(device) for each in self.features], **tensors)

    def squared_errors(self, model: DeepONet, rows: Tensor, columns: Tensor | None = None) -> Tensor:
        """[rows], summed over points and fields; estimated from the points `columns`, if they are given."""
        coefficients = model.branches([each[rows] for each in self.features])
        if self.targets.dim() == 2:
            return (coefficients - self.targets[rows]).square().sum(1) + self.leftovers[rows]
        points = self.points if columns is None else self.points[columns]
        targets = self.targets[rows] if columns is None else self.targets[rows[:, None], columns]
        return (model.trunk(coefficients, points) - targets).square().sum((1, 2)) * (len(self.points) / len(points))

    @torch.no_grad()
    def relative_error(self, model: DeepONet) -> float:
        blocks = torch.arange(len(self), device=self.norms.device).split(256)
        return float((torch.cat([self.squared_errors(model, rows) for rows in blocks]).sqrt() / self.norms).mean())


def examples_of(model: DeepONet, split: Split, basis: Tensor | None) -> Examples:
    """Encoded a block at a time. `basis` is a POD trunk's mean and modes."""
    blocks = []
    size = max(1, 2**22 // split.outputs[0].size)
    for *inputs, outputs in zip(
        *[as_tensor(each).split(size) for each in (*split.flat_inputs(), split.outputs)], strict=True
    ):
        norms = (outputs / model.field_scale).flatten(1).norm(dim=1)
        scaled = (outputs - model.field_shift) / model.field_scale
        if basis is None:
            targets, leftovers = scaled.float(), torch.zeros_like(norms)
        else:
            centred = scaled.flatten(1) - basis[:, 0]
            targets = centred @ basis[:, 1:]
            leftovers = (centred - targets @ basis[:, 1:].T).square().sum(1)
        blocks.append((targets, norms, leftovers, *model.encode(inputs)))
    targets, norms, leftovers, *features = map(torch.cat, zip(*blocks, strict=True))
    return Examples(
        features=features,
        targets=targets,
        points=model.scale_points(as_tensor(split.points.coordinates)),
        norms=norms.clamp(min=SMALLEST_NORM * (float(norms.mean()) or 1)),
        leftovers=leftovers,
    )


def fit_remainder(model: DeepONet, train: Examples, valid: Examples) -> None:
    """Set a POD model's linear map, and the scale of what that leaves to the branches."""
    if model.has_linear:
        pairs = [part for each in (train, valid) for part in (torch.cat(each.features, dim=1), each.targets)]
        model.linear.copy_(fit_linear(*pairs))
    remainder = train.targets - model.linear_part(train.features)
    model.branch_scale.copy_(remainder.std(0).max().clamp(min=1e-9 * float(train.targets.std(0).max())))


def for_branches(model: DeepONet, examples: Examples) -> Examples:
    """Less the linear map, and in the units of the branches' output."""
    if examples.targets.dim() > 2:
        return examples
    scale, remainder = model.branch_scale, examples.targets - model.linear_part(examples.features)
    return replace(
        examples, targets=remainder / scale, norms=examples.norms / scale, leftovers=examples.leftovers / scale**2
    )
