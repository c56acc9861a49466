"""From positions to the network's inputs, and from its output back to positions.

Differences are taken in the dtype of the positions, so float64 survey coordinates keep their digits.
"""

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.data.materials import MassLaw
from gns_kan.data.metadata import OPEN, Metadata
from gns_kan.graph import nearest_image
from gns_kan.graph.coarse import CELL_IN_RADII, REACH_IN_RADII, CoarseGraph, cluster_sum, coarse_graph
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

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        super().__init__()
        metadata, extent = calibration.metadata, calibration.extent
        self.radius, self.wall_reach = metadata.radius, metadata.boundary_augment
        self.velocities, self.relative_velocity = architecture.velocities, architecture.relative_velocity
        self.galilean, self.coarse_cell, self.coarse_reach = architecture.galilean, CELL_IN_RADII, REACH_IN_RADII
        self.any_periodic = any(metadata.periodic)
        self.open_beyond = OPEN
        law = calibration.mass_law or MassLaw(column=-1)
        self.mass_column = law.column
        self.mass_power = float(law.power)
        self.mass_reference = float(law.reference)
        self.node_width = metadata.dim * (self.velocities + 2)
        self.edge_width = metadata.dim * (2 if self.relative_velocity else 1) + 1

        def spread(std: list[float]) -> np.ndarray:
            widened = np.hypot(std, calibration.noise_std)
            if self.galilean:
                widened[:] = np.sqrt(np.mean(widened**2))
            return np.where(widened > 0, widened, widened.max() or 1.0)  # an axis along which nothing moves

        material_mean = np.zeros((2, calibration.material_features))
        material_scale = np.ones_like(material_mean)
        if statistics := calibration.material_statistics:
            material_mean = np.array(statistics.mean)
            material_scale = 1 / np.where(statistics.std, statistics.std, np.inf)  # a constant teaches nothing
        constants = {
            "velocity_mean": metadata.vel_mean,
            "velocity_std": spread(metadata.vel_std),
            "acceleration_mean": calibration.gravity if calibration.known_gravity else metadata.acc_mean,
            "acceleration_std": spread(metadata.acc_std),
            "overshoot": extent.overshoot if extent and calibration.wall_limit else np.full((metadata.dim, 2), np.inf),
            "bounds": metadata.wall_positions,
            "corner": np.array(metadata.bounds)[:, 0],
            "material_mean": material_mean,
            "material_scale": material_scale,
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

    def masses(self, material: Tensor | None, moving: Tensor) -> Tensor | None:
        """[particles, 1], of order 1. None if the model takes them to be equal."""
        if material is None or self.mass_column < 0:
            return None
        measure = material.reshape(moving.shape[0], -1)[:, self.mass_column] / self.mass_reference
        return measure.masked_fill(~moving, 1).clamp(min=1e-6)[:, None] ** self.mass_power

    def velocity(self, positions: Tensor, bounds: Tensor) -> Tensor:
        """[particles, frames - 1, dim]."""
        return nearest_image(positions[:, 1:] - positions[:, :-1], self.box(bounds))

    def walls(self, positions: Tensor, bounds: Tensor) -> Tensor:
        """[particles, 2 dim]: distances to the lower walls, then the upper ones, in radii and clamped."""
        distances = torch.stack([positions[:, -1] - bounds[:, 0], bounds[:, 1] - positions[:, -1]], dim=1)
        distances = (distances / self.radius).clamp(-self.wall_reach, self.wall_reach)
        return distances.masked_fill(self.periodic, self.wall_reach).flatten(1)

    def near_wall(self, walls: Tensor) -> Tensor:
        """[particles, 1]: whether a wall is close enough to show in `walls`."""
        return (walls < self.wall_reach).any(dim=1, keepdim=True)

    def nodes(self, velocity: Tensor, walls: Tensor) -> Tensor:
        """[particles, node_width]."""
        recent = velocity[:, -self.velocities :]
        if self.galilean:
            own = recent[:, -1] / self.velocity_std.to(recent) * self.near_wall(walls)
            return torch.cat([own, self.normalise(recent.diff(dim=1)).flatten(1), self.wall_reach - walls], dim=1)
        recent = (recent - self.velocity_mean.to(recent)) / self.velocity_std.to(recent)
        return torch.cat([recent.flatten(1), walls], dim=1)

    def edges(self, points: Tensor, velocity: Tensor, bounds: Tensor, graph: Tensor, coarse: bool = False) -> Tensor:
        """[edges, edge_width], from the last positions and velocities [points, dim]."""
        reach = self.radius * (self.coarse_reach if coarse else 1.0)
        offset = nearest_image(_across(points, graph), self.box(bounds)) / reach
        distance = torch.linalg.vector_norm(offset, dim=1, keepdim=True)
        if not self.relative_velocity:
            return torch.cat([offset, distance], dim=1)
        # Neighbours' velocities differ by about what one frame's acceleration adds to them.
        relative = _across(velocity, graph) / ((4 if coarse else 2) * self.acceleration_std.to(velocity))
        return torch.cat([offset, distance, relative], dim=1)

    def coarse_graph(self, points: Tensor, moving: Tensor, bounds: Tensor, batch: Tensor | None) -> CoarseGraph:
        cell, reach = self.radius * self.coarse_cell, self.radius * self.coarse_reach
        return coarse_graph(self.on_grid(points, bounds), cell, reach, moving, batch, self.box(bounds))

    def on_grid(self, points: Tensor, bounds: Tensor) -> Tensor:
        """From the corner of the coarse level's grid, which has the lower walls halfway through a cell."""
        return points - self.origin(bounds) + self.radius * self.coarse_cell / 2

    def coarse(self, positions: Tensor, bounds: Tensor, graph: CoarseGraph) -> tuple[Tensor, Tensor]:
        """[particles, 2 dim]: position and velocity relative to the cluster; and the coarse edges' features."""
        dim = positions.shape[2]
        velocity = self.velocity(positions[:, -2:], bounds)[:, 0]
        state = torch.cat([positions[:, -1] - self.origin(bounds), velocity], dim=1)
        means = cluster_sum(state, graph) / graph.sizes
        own = state - means.index_select(0, graph.cluster)
        places = torch.cat([own[:, :dim] / self.radius, own[:, dim:] / (2 * self.acceleration_std.to(own))], dim=1)
        return places, self.edges(means[:, :dim], means[:, dim:], bounds, graph.edges, True)

    def normalise(self, acceleration: Tensor) -> Tensor:
        return (acceleration - self.acceleration_mean.to(acceleration)) / self.acceleration_std.to(acceleration)

    def advance(self, positions: Tensor, output: Tensor, moving: Tensor, bounds: Tensor) -> Tensor:
        """The next positions [particles, dim]. Those that are not `moving` keep their velocity."""
        acceleration = output.to(positions) * self.acceleration_std.to(positions) + self.acceleration_mean.to(positions)
        velocity = self.velocity(positions[:, -2:], bounds)[:, 0]
        overshoot = self.overshoot.to(positions).masked_fill(self.periodic[:, None], float("inf"))
        lower, upper = bounds[:, 0], bounds[:, 1]
        moved = (positions[:, -1] + (velocity + acceleration)).clamp(lower - overshoot[:, 0], upper + overshoot[:, 1])
        moved = torch.where(moving[:, None], moved, positions[:, -1] + velocity)
        if self.any_periodic:
            period = torch.where(self.periodic, upper - lower, torch.ones_like(lower))
            moved = moved - self.periodic * period * torch.floor((moved - self.origin(bounds)) / period)
        return moved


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


def _across(values: Tensor, graph: Tensor) -> Tensor:
    return values.index_select(0, graph[0]) - values.index_select(0, graph[1])
