"""From positions to the network's inputs, and from its output back to positions.

Differences are taken in the dtype of the positions, so float64 survey coordinates keep their digits.
"""

import numpy as np
import torch
from torch import Tensor, nn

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

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        super().__init__()
        metadata, extent = calibration.metadata, calibration.extent
        self.radius, self.wall_reach = metadata.radius, metadata.boundary_augment
        self.velocities, self.relative_velocity = architecture.velocities, architecture.relative_velocity
        self.galilean, self.coarse_cell, self.coarse_reach = architecture.galilean, CELL_IN_RADII, REACH_IN_RADII
        self.any_periodic = any(metadata.periodic)
        self.node_width = metadata.dim * (self.velocities + 2)
        self.edge_width = metadata.dim * (2 if self.relative_velocity else 1) + 1

        def spread(std: list[float]) -> np.ndarray:
            widened = np.hypot(std, calibration.noise_std)
            if self.galilean:
                widened[:] = np.sqrt(np.mean(widened**2))
            return np.where(widened > 0, widened, widened.max() or 1.0)  # an axis along which nothing moves

        constants = {
            "velocity_mean": metadata.vel_mean,
            "velocity_std": spread(metadata.vel_std),
            "acceleration_mean": calibration.gravity if calibration.known_gravity else metadata.acc_mean,
            "acceleration_std": spread(metadata.acc_std),
            "overshoot": extent.overshoot if extent and calibration.wall_limit else np.full((metadata.dim, 2), np.inf),
            "bounds": metadata.bounds,
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64), persistent=False)
        self.register_buffer("periodic", torch.tensor(metadata.periodic), persistent=False)

    def box(self, bounds: Tensor) -> Tensor | None:
        """[dim]: the period of each axis, or 0. None if no axis has one."""
        return (bounds[:, 1] - bounds[:, 0]) * self.periodic if self.any_periodic else None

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
        return points - bounds[:, 0] + self.radius * self.coarse_cell / 2

    def coarse(self, positions: Tensor, bounds: Tensor, graph: CoarseGraph) -> tuple[Tensor, Tensor]:
        """[particles, 2 dim]: position and velocity relative to the cluster; and the coarse edges' features."""
        dim = positions.shape[2]
        state = torch.cat([positions[:, -1] - bounds[:, 0], self.velocity(positions[:, -2:], bounds)[:, 0]], dim=1)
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
            moved = moved - self.periodic * period * torch.floor((moved - lower) / period)
        return moved


def _across(values: Tensor, graph: Tensor) -> Tensor:
    return values.index_select(0, graph[0]) - values.index_select(0, graph[1])
