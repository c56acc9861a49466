"""`G(u)(y) = sum over i of b_i(u) t_i(y)`, from physical units to physical units."""

import math
import warnings
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from deeponet.data.names import match_by_name
from deeponet.model.many_points import are_many, spline_in_blocks
from deeponet.model.parts import Branches, Encoder, NetworkTrunk, PodTrunk, zero_buffer
from deeponet.model.settings import Architecture, Layout


class DeepONet(nn.Module):
    """`forward` and all that it calls must stay scriptable, as the export is this code."""

    coordinates: list[str]  # TorchScript cannot infer the type of an empty list

    def __init__(self, architecture: Architecture, layout: Layout) -> None:
        super().__init__()
        self.architecture = architecture
        self.layout = layout
        self.inputs = layout.inputs
        self.fields = layout.fields
        self.dim = layout.dim
        self.coordinates = layout.coordinates
        self.warns = False  # whether a call warns of its `extrapolations`
        self.sensors = [math.prod(shape) for shape in layout.sensors]
        self.encoders = nn.ModuleList(
            Encoder(*sizes, reduced=architecture.components > 0)
            for sizes in zip(self.inputs, self.sensors, layout.features, layout.spans, strict=True)
        )
        self.branches = Branches(architecture, layout)
        pod = architecture.trunk == "pod"
        self.trunk = PodTrunk(layout) if pod else NetworkTrunk(architecture, layout)
        self.has_linear = pod and architecture.linear
        self.linear = zero_buffer(sum(layout.features) if self.has_linear else 0, layout.modes)
        self.branch_scale = zero_buffer()
        self.bounds = zero_buffer(2, self.dim)  # of the training points
        self.point_shift = zero_buffer(self.dim)
        self.point_scale = zero_buffer(self.dim)
        self.field_shift = zero_buffer(len(self.fields))
        self.field_scale = zero_buffer(len(self.fields))

    def forward(self, inputs: list[Tensor], points: Tensor) -> Tensor:
        """[samples, sensors] each, [points, dim] -> [samples, points, fields], in the dtype of the first input.

        Points [samples, points, dim] are each sample's own; one with NaN gives NaN. NaN in an input is filled.
        Outside an export, either may be a dict, of the inputs or of the coordinates by their names.
        The trunk sees each point once, whatever the number of samples, and a block of points at a time.
        """
        if not torch.jit.is_scripting():
            inputs, points = self._as_tensors(inputs, points)
        features = self.encode(inputs)
        samples = features[0].shape[0]
        own = points.dim() == 3 and points.shape[0] == samples
        if not (own or points.dim() == 2) or points.shape[-1] != self.dim:
            raise ValueError(
                f"the points must be [points, {self.dim}] or [{samples}, points, {self.dim}], got {list(points.shape)}"
            )
        if self.warns:
            findings = self.extrapolations(inputs, points)
            if len(findings) > 0:
                warnings.warn("; ".join(findings), stacklevel=4)  # the caller, past nn.Module's two frames
        coefficients = self.branches([encoded.float() for encoded in features]).double() * self.branch_scale
        coefficients = coefficients + self.linear_part(features)
        dtype = inputs[0].dtype if inputs[0].is_floating_point() else torch.float32
        result = coefficients.new_empty([samples, points.shape[-2], len(self.fields)], dtype=dtype)
        if own:
            return self._on_own_points(coefficients, points, result)
        prepared = self.trunk.prepare(coefficients)
        if not torch.jit.is_scripting() and self._are_many(points):
            return self._on_many_points(prepared, points, result)
        for start in range(0, points.shape[0], self.trunk.block):
            end = start + self.trunk.block
            scaled = self.trunk(prepared, self.scale_points(points[start:end]))
            result[:, start:end] = scaled * self.field_scale + self.field_shift
        return result

    @torch.jit.unused
    def _are_many(self, points: Tensor) -> bool:
        return isinstance(self.trunk, PodTrunk) and are_many(points, self.trunk.centres)

    @torch.jit.unused
    def _on_many_points(self, prepared: Tensor, points: Tensor, result: Tensor) -> Tensor:
        """Fill `result` [samples, points, fields], for a block of points at a time."""
        trunk = self.trunk
        assert isinstance(trunk, PodTrunk)
        for rows, splines in spline_in_blocks(self.scale_points(points), trunk.centres, trunk.spline_weights(prepared)):
            values = trunk.of_samples(prepared, splines) * self.field_scale + self.field_shift
            result[:, rows] = values.to(result.dtype)
        return result

    def _on_own_points(self, coefficients: Tensor, points: Tensor, result: Tensor) -> Tensor:
        """Fill `result` [samples, points, fields], for a block of samples and of their points at a time."""
        block = self.trunk.block
        rows = max(1, block // max(1, points.shape[1]))
        for first in range(0, points.shape[0], rows):
            for start in range(0, points.shape[1], block):
                scaled = self.scale_points(points[first : first + rows, start : start + block])
                absent = scaled.isnan().any(dim=2, keepdim=True)  # kept from the trunk, or all gradients would be NaN
                values = self.trunk.paired(coefficients[first : first + rows], scaled.masked_fill(absent, 0.0))
                values = values * self.field_scale + self.field_shift
                result[first : first + rows, start : start + block] = values.masked_fill(absent, float("nan"))
        return result

    def encode(self, inputs: list[Tensor]) -> list[Tensor]:
        """[samples, sensors] -> [samples, features], for each input."""
        if len(inputs) != len(self.inputs):
            raise ValueError(f"expected a list of the inputs {self.inputs}, got {len(inputs)} items")
        features: list[Tensor] = []
        for index, encoder in enumerate(self.encoders):
            features.append(encoder(inputs[index]))
            if inputs[index].shape[0] != inputs[0].shape[0]:
                raise ValueError(f"the inputs have {inputs[0].shape[0]} and {inputs[index].shape[0]} samples")
        return features

    def extrapolations(self, inputs: list[Tensor], points: Tensor) -> list[str]:
        """A sentence for each way in which these inputs and points are unlike those of training."""
        findings: list[str] = []
        for index, encoder in enumerate(self.encoders):
            findings += encoder.extrapolations(inputs[index])  # type: ignore[operator]
        bounds = self.bounds.to(points.device)
        margin = 1e-3 * (bounds[1] - bounds[0])
        points = points.reshape(-1, self.dim)
        outside = 0
        for block in points.split(65536):
            outside += int(((block < bounds[0] - margin) | (block > bounds[1] + margin)).any(dim=1).sum())
        if outside > 0:
            findings.append(f"{outside} of {len(points)} points lie outside the box of the training points")
        return findings

    def linear_part(self, features: list[Tensor]) -> Tensor:
        """What the least-squares map adds to the branches' output."""
        return torch.cat(features, dim=1) @ self.linear if self.has_linear else self.linear.new_zeros(1)

    def scale_points(self, points: Tensor) -> Tensor:
        return (points.to(self.point_shift) - self.point_shift) / self.point_scale

    @torch.jit.unused
    def _as_tensors(self, inputs: list[Tensor], points: Tensor) -> tuple[list[Tensor], Tensor]:
        if isinstance(inputs, Mapping):
            inputs = list(match_by_name(self.inputs, inputs, "inputs").values())
        if isinstance(points, Mapping):
            if not self.coordinates:
                raise ValueError(f"the model's coordinates have no names; give the points as [points, {self.dim}]")
            columns = [as_tensor(column) for column in match_by_name(self.coordinates, points, "points").values()]
            own = columns[0].dim() == 2 and columns[0].shape[1] > 1
            points = torch.stack(columns, dim=2) if own else torch.column_stack(columns)
        if not isinstance(inputs, list | tuple):
            raise ValueError(f"expected a list of the inputs {self.inputs}, got a {type(inputs).__name__}")
        return [as_tensor(values) for values in inputs], as_tensor(points)


def as_tensor(values: Tensor | ArrayLike) -> Tensor:
    """A tensor that shares the array's memory, or a copy where torch cannot, as for reversed or read-only arrays."""
    return values if isinstance(values, Tensor) else torch.from_numpy(np.require(values, requirements=("C", "W")))
