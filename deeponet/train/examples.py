"""A split in the form that steps need, and the errors on it. Each output field is in units of `field_scale`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from deeponet.model.network import DeepONet

BLOCK_POINTS = 2**14
"""Validation gives the trunk about this many of the samples' own points at a time."""


@dataclass(frozen=True, kw_only=True)
class Examples(ABC):
    """The encoded samples of a split."""

    features: list[Tensor]
    """[samples, features] for each input."""
    targets: Tensor
    norms: Tensor
    """[samples]: the L2 norm of the true outputs, over all points and fields."""
    values_per_sample: float
    """The mean number of output values."""

    def __len__(self) -> int:
        return len(self.norms)

    def to(self, device: torch.device) -> Self:
        """In float32, on `device`."""
        moved: dict[str, Any] = {"features": [features.float().to(device) for features in self.features]}
        moved |= {name: value.float().to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **moved)

    def coefficients(self, model: DeepONet, rows: Tensor) -> Tensor:
        return model.branches([features[rows] for features in self.features])

    def draw_points(self, rows: Tensor, most: int, seed: list[int]) -> Tensor | None:
        """The indices of at most `most` random points for a step on the samples `rows`, or None for all points."""
        return None

    @abstractmethod
    def squared_errors(self, model: DeepONet, rows: Tensor, columns: Tensor | None = None) -> Tensor:
        """[rows], summed over points and fields; estimated from the points `columns`, if they are given."""

    def block_size(self) -> int:
        """How many samples to validate at a time."""
        return 256

    @torch.no_grad()
    def relative_error(self, model: DeepONet) -> float:
        """The mean over the samples of the relative L2 error."""
        blocks = torch.arange(len(self), device=self.norms.device).split(self.block_size())
        squares = torch.cat([self.squared_errors(model, rows) for rows in blocks])
        return float((squares.sqrt() / self.norms).mean())


@dataclass(frozen=True, kw_only=True)
class ModalExamples(Examples):
    """For a POD trunk. A step costs the same for any number of points.

    A sample's `targets` [samples, modes] are its coefficients on the modes. The modes are orthonormal, so the squared
    error over all points is that of the coefficients plus the truncation error.
    """

    truncation_errors: Tensor
    """[samples]: the squared norm of what lies outside the POD modes, which no branch can remove."""
    factors: Tensor | None = None
    """[samples, targets, modes], for samples with gaps or other points, where the modes are not orthonormal.
    It is R of the modes' QR decomposition on a sample's points, and the targets are then its coefficients on Q."""

    def as_targets(self, coefficients: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """[rows, modes] -> [rows, targets]."""
        return coefficients if self.factors is None else (self.factors[rows] @ coefficients[:, :, None])[:, :, 0]

    def squared_errors(self, model: DeepONet, rows: Tensor, columns: Tensor | None = None) -> Tensor:
        predicted = self.as_targets(self.coefficients(model, rows), rows)
        return (predicted - self.targets[rows]).square().sum(1) + self.truncation_errors[rows]


@dataclass(frozen=True, kw_only=True)
class SharedPointExamples(Examples):
    """For a trunk that is a network. The `targets` are [samples, points, fields], with NaN in the gaps."""

    points: Tensor
    """[points, dim], scaled."""

    def draw_points(self, rows: Tensor, most: int, seed: list[int]) -> Tensor | None:
        if len(self.points) <= most:
            return None
        columns = np.random.default_rng(seed).choice(len(self.points), most, replace=False)
        return torch.from_numpy(columns).to(rows.device)

    def squared_errors(self, model: DeepONet, rows: Tensor, columns: Tensor | None = None) -> Tensor:
        points = self.points if columns is None else self.points[columns]
        targets = self.targets[rows] if columns is None else self.targets[rows[:, None], columns]
        predicted = model.trunk(self.coefficients(model, rows), points)
        return _squares_without_gaps(predicted, targets) * (len(self.points) / len(points))


@dataclass(frozen=True, kw_only=True)
class OwnPointExamples(Examples):
    """For a trunk that is a network, and samples with their own points. The `targets` are as for shared ones."""

    points: Tensor
    """[samples, points, dim], scaled."""
    counts: Tensor
    """[samples]: how many points each sample has. They come first, and padding follows."""

    def block_size(self) -> int:
        return max(1, BLOCK_POINTS // self.points.shape[1])

    def draw_points(self, rows: Tensor, most: int, seed: list[int]) -> Tensor | None:
        """[rows, points]: the samples have equal shares of the points, and at least one each."""
        share = max(1, most // len(rows))
        if self.points.shape[1] <= share:
            return None
        draws = np.random.default_rng(seed).integers(2**62, size=(len(rows), share))
        return torch.from_numpy(draws).to(rows.device) % self.counts[rows, None].long()

    def squared_errors(self, model: DeepONet, rows: Tensor, columns: Tensor | None = None) -> Tensor:
        chosen = (rows,) if columns is None else (rows[:, None], columns)
        predicted = model.trunk.paired(self.coefficients(model, rows), self.points[chosen])
        squares = _squares_without_gaps(predicted, self.targets[chosen])
        return squares if columns is None else squares * self.counts[rows] / columns.shape[1]


def _squares_without_gaps(predicted: Tensor, targets: Tensor) -> Tensor:
    """[samples, points, fields] each -> [samples]."""
    return (predicted - targets).masked_fill(targets.isnan(), 0).square().sum((1, 2))
