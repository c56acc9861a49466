"""The inputs of the radius graph's nodes, edges and clusters."""

import numpy as np
import torch
from torch import Tensor

from gns_kan.graph.building import coarse_cell, coarse_reach
from gns_kan.graph.coarse import CoarseGraph, cluster_sum
from gns_kan.graph.radius import nearest_image
from gns_kan.model.calibration import Calibration
from gns_kan.model.features import Features
from gns_kan.model.settings import Architecture
from gns_kan.nn.kernels import kernels_allowed


class GraphFeatures(Features):
    """`positions` are [particles, frames, dim], oldest first, and `bounds` [dim, 2]."""

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        super().__init__(architecture, calibration)
        dim = calibration.metadata.dim
        self.wall_reach = calibration.metadata.boundary_augment
        self.velocities = architecture.velocities
        self.relative_velocity = architecture.relative_velocity
        self.galilean = architecture.galilean
        self.node_width = dim * (self.velocities + 2)
        self.edge_width = dim * (2 if self.relative_velocity else 1) + 1

    def walls(self, positions: Tensor, bounds: Tensor) -> Tensor:
        """[particles, 2 dim]: distances to the lower walls, then the upper ones, in radii and clamped."""
        distances = torch.stack([positions[:, -1] - bounds[:, 0], bounds[:, 1] - positions[:, -1]], dim=1)
        distances = (distances / self.radius).clamp(-self.wall_reach, self.wall_reach)
        return distances.masked_fill(self.periodic, self.wall_reach).flatten(1)

    def near_wall(self, walls: Tensor) -> Tensor:
        """[particles, 1]: whether a wall is close enough to show in `walls`."""
        return (walls < self.wall_reach).any(dim=1, keepdim=True)

    def nodes(self, velocity: Tensor, walls: Tensor) -> Tensor:
        """[particles, node_width], from the velocities [particles, frames - 1, dim]."""
        recent = velocity[:, -self.velocities :]
        if self.galilean:
            own = recent[:, -1] / self.velocity_std.to(recent) * self.near_wall(walls)
            return torch.cat([own, self.normalise(recent.diff(dim=1)).flatten(1), self.wall_reach - walls], dim=1)
        recent = (recent - self.velocity_mean.to(recent)) / self.velocity_std.to(recent)
        return torch.cat([recent.flatten(1), walls], dim=1)

    def edges(self, points: Tensor, velocity: Tensor, bounds: Tensor, edges: Tensor, coarse: bool = False) -> Tensor:
        """[edges, edge_width], from the latest positions and velocities [points, dim]."""
        reach = coarse_reach(self.radius) if coarse else self.radius
        # Neighbours' velocities differ by about what one frame's acceleration adds to them.
        usual = (4 if coarse else 2) * self.acceleration_std.to(velocity)
        box = self.box(bounds)
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
            if kernels_allowed(points) and not (points.requires_grad or velocity.requires_grad or bounds.requires_grad):
                return _by_kernel(self.edge_width, points, velocity, edges, box, reach, usual)
        offset = nearest_image(_sender_less_receiver(points, edges), box) / reach
        distance = torch.linalg.vector_norm(offset, dim=1, keepdim=True)
        if not self.relative_velocity:
            return torch.cat([offset, distance], dim=1)
        return torch.cat([offset, distance, _sender_less_receiver(velocity, edges) / usual], dim=1)

    def grid_points(self, points: Tensor, bounds: Tensor) -> Tensor:
        """The points, measured from the corner of the clusters' grid. It has the lower walls halfway through a cell."""
        return points - self.origin(bounds) + coarse_cell(self.radius) / 2

    def clusters(self, positions: Tensor, bounds: Tensor, graph: CoarseGraph) -> tuple[Tensor, Tensor]:
        """Positions and velocities relative to the cluster [particles, 2 dim], and the coarse edges' features."""
        dim = positions.shape[2]
        motion = torch.cat([positions[:, -1] - self.origin(bounds), self.latest_velocity(positions, bounds)], dim=1)
        means = cluster_sum(motion, graph) / graph.sizes
        own = motion - means.index_select(0, graph.cluster)
        offsets = torch.cat([own[:, :dim] / self.radius, own[:, dim:] / (2 * self.acceleration_std.to(own))], dim=1)
        return offsets, self.edges(means[:, :dim], means[:, dim:], bounds, graph.edges, True)


def _sender_less_receiver(values: Tensor, edges: Tensor) -> Tensor:
    return values.index_select(0, edges[0]) - values.index_select(0, edges[1])


def _by_kernel(
    width: int, points: Tensor, velocity: Tensor, edges: Tensor, box: Tensor | None, reach: float, usual: Tensor
) -> Tensor:
    from gns_kan.model.radius_graph.edges_numba import edge_features  # Numba takes long to import

    features = points.new_empty(edges.shape[1], width)
    motion = points.contiguous().numpy(), velocity.contiguous().numpy()
    periods = np.zeros(points.shape[1]) if box is None else box.numpy().astype(np.float64)
    ends = tuple(np.ascontiguousarray(row) for row in edges.numpy())
    edge_features(features.numpy(), *motion, ends, periods, reach, 1 / usual.numpy().astype(np.float64))
    return features
