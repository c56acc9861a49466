"""The statistics and the geometry that every network shares: scaling in, and integrating out.

Differences are taken in the dtype of the positions, so float64 survey coordinates keep their digits.
"""

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.data.materials import MassLaw
from gns_kan.data.metadata import OPEN, Metadata
from gns_kan.graph.radius import nearest_image
from gns_kan.model.calibration import Calibration
from gns_kan.model.settings import Architecture


class Features(nn.Module):
    """Holds the statistics. `positions` are [particles, frames, dim], oldest first, and `bounds` [dim, 2]."""

    velocity_mean: Tensor
    velocity_std: Tensor
    acceleration_mean: Tensor
    acceleration_std: Tensor
    periodic: Tensor
    overshoot: Tensor
    bounds: Tensor
    corner: Tensor
    material_mean: Tensor
    material_scale: Tensor
    field_mean: Tensor
    field_std: Tensor

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        super().__init__()
        metadata = calibration.metadata
        self.radius = metadata.radius
        self.any_periodic = any(metadata.periodic)
        self.open_beyond = OPEN
        law = calibration.mass_law or MassLaw(column=-1)
        self.mass_column = law.column
        self.mass_power = float(law.power)
        self.mass_reference = float(law.reference)
        # The predicted fields' statistics lie end to end. TorchScript cannot type an empty dict, hence the first entry.
        self.field_columns = {"": (0, 0)}
        field_mean: list[float] = []
        field_std: list[float] = []
        for field in calibration.predicted_fields:
            self.field_columns[field.name] = (len(field_mean), len(field_mean) + field.width)
            field_mean += field.mean
            field_std += field.std

        def spread(std: list[float]) -> np.ndarray:
            widened = np.hypot(std, calibration.noise_std)
            if architecture.galilean:
                widened[:] = np.sqrt(np.mean(widened**2))
            return np.where(widened > 0, widened, widened.max() or 1.0)  # an axis along which nothing moves

        material_mean = np.zeros((2, calibration.material_features))
        material_scale = np.ones_like(material_mean)
        if statistics := calibration.material_statistics:
            material_mean = np.array(statistics.mean)
            material_scale = 1 / np.where(statistics.std, statistics.std, np.inf)  # a constant teaches nothing
        overshoot = np.full((metadata.dim, 2), np.inf)
        if calibration.extent and calibration.wall_limit:
            overshoot = np.array(calibration.extent.overshoot)
        constants = {
            "velocity_mean": metadata.vel_mean,
            "velocity_std": spread(metadata.vel_std),
            "acceleration_mean": calibration.gravity if calibration.known_gravity else metadata.acc_mean,
            "acceleration_std": spread(metadata.acc_std),
            "overshoot": np.where(np.c_[metadata.periodic], np.inf, overshoot) * [-1, 1],
            "bounds": metadata.wall_positions,
            "corner": np.array(metadata.bounds)[:, 0],
            "material_mean": material_mean,
            "material_scale": material_scale,
            "field_mean": field_mean,
            "field_std": field_std,
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64), persistent=False)
        self.register_buffer("periodic", torch.tensor(metadata.periodic), persistent=False)

    def box(self, bounds: Tensor) -> Tensor | None:
        """[dim]: the period of each axis, or 0. None if no axis has one."""
        return (bounds[:, 1] - bounds[:, 0]).masked_fill(~self.periodic, 0) if self.any_periodic else None

    def origin(self, bounds: Tensor) -> Tensor:
        """[dim]: the lower bounds. Along an axis that is open there, the lowest point of the training data."""
        return torch.where(bounds[:, 0] > -self.open_beyond, bounds[:, 0], self.corner.to(bounds))

    def standard_material(self, material: Tensor, moving: Tensor) -> Tensor:
        """`material` [particles, features], with the mean 0 and the deviation 1 of the training data."""
        kind = (~moving).long()
        return (material - self.material_mean[kind]) * self.material_scale[kind]

    def masses(self, material: Tensor, moving: Tensor) -> Tensor | None:
        """[particles, 1], of order 1. None if the model takes them to be equal."""
        if self.mass_column < 0:
            return None
        measure = material[:, self.mass_column] / self.mass_reference
        return measure.masked_fill(~moving, 1).clamp(min=1e-6)[:, None] ** self.mass_power

    def velocity(self, positions: Tensor, bounds: Tensor) -> Tensor:
        """[particles, frames - 1, dim]."""
        return nearest_image(positions[:, 1:] - positions[:, :-1], self.box(bounds))

    def latest_velocity(self, positions: Tensor, bounds: Tensor) -> Tensor:
        """[particles, dim]."""
        return self.velocity(positions[:, -2:], bounds)[:, 0]

    def normalise(self, acceleration: Tensor) -> Tensor:
        return (acceleration - self.acceleration_mean.to(acceleration)) / self.acceleration_std.to(acceleration)

    def standard_field(self, name: str, values: Tensor) -> Tensor:
        """A predicted field [particles, width], with the mean 0 and the deviation 1 of the training data."""
        first, end = self.field_columns[name]
        std = self.field_std[first:end]
        scale = torch.where(std > 0, 1 / std, torch.zeros_like(std))
        return ((values - self.field_mean[first:end]) * scale).to(values)

    def field_in_units(self, name: str, standard: Tensor, moving: Tensor) -> Tensor:
        """The inverse of `standard_field`, in float64. Nothing is learned on kinematic particles, so they get 0."""
        first, end = self.field_columns[name]
        values = standard * self.field_std[first:end] + self.field_mean[first:end]
        return values.masked_fill(~moving[:, None], 0)

    def accelerated(self, velocity: Tensor, output: Tensor) -> Tensor:
        """`velocity` [particles, dim] one frame later, given the normalised acceleration `output`."""
        acceleration = output.to(velocity) * self.acceleration_std.to(velocity) + self.acceleration_mean.to(velocity)
        return velocity + acceleration

    def advance(
        self, positions: Tensor, output: Tensor, moving: Tensor, bounds: Tensor, kept: Tensor | None = None
    ) -> Tensor:
        """The next positions [particles, dim], from the normalised acceleration `output`.

        `kept` [particles, 1] is the share of the new velocity that static friction leaves.
        Particles that are not `moving` keep their velocity.
        """
        velocity = self.latest_velocity(positions, bounds)
        new_velocity = self.accelerated(velocity, output)
        if kept is not None:
            new_velocity = new_velocity * kept.to(positions)
        lower, upper = self.wall_limits(bounds).unbind(1)
        moved = (positions[:, -1] + new_velocity).clamp(lower, upper)
        return self.wrapped(torch.where(moving[:, None], moved, positions[:, -1] + velocity), bounds)

    def wall_limits(self, bounds: Tensor) -> Tensor:
        """[dim, 2]: as far past each wall as the particles in training got."""
        return bounds + self.overshoot.to(bounds)

    def wrapped(self, points: Tensor, bounds: Tensor) -> Tensor:
        """`points` [..., dim], brought back into the box along its periodic axes."""
        if not self.any_periodic:
            return points
        period = torch.where(self.periodic, bounds[:, 1] - bounds[:, 0], torch.ones_like(bounds[:, 0]))
        return points - self.periodic * period * torch.floor((points - self.origin(bounds)) / period)


class PositionScaling(nn.Module):
    """Takes the training box to [-1, 1]. It is saved with the weights, so a force field stays when the walls move."""

    centre: Tensor
    half_size: Tensor

    def __init__(self, metadata: Metadata) -> None:
        super().__init__()
        bounds = torch.tensor(metadata.bounds, dtype=torch.float64)
        self.register_buffer("centre", bounds.mean(dim=1))
        self.register_buffer("half_size", (bounds.diff(dim=1)[:, 0] / 2).clamp(min=metadata.radius))

    def forward(self, points: Tensor) -> Tensor:
        return (points - self.centre.to(points)) / self.half_size.to(points)
