"""Training samples, as PyTorch Geometric graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import nearest_image
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import survey
from gns_kan.graph import radius_graph
from gns_kan.graph.coarse import CELL_IN_RADII, REACH_IN_RADII, coarse_graph


class Sample(Data):
    """A graph that PyTorch Geometric batches with its clusters kept apart."""

    def __inc__(self, key: str, value: Any, *arguments: Any, **options: Any) -> Any:
        if key in ("cluster", "coarse_edge_index"):
            return len(self.cluster_sizes)
        return super().__inc__(key, value, *arguments, **options)


class Samples(torch.utils.data.Dataset[Data]):
    """Every window of `history` frames that has a frame after it, with training noise and its graph.

    A sample has `positions` [particles, history, dim], `particle_types`, `material`, `edge_index`, and the
    target `acceleration` [particles, dim], which also undoes the noise on the last velocity.
    It has a coarse graph too, `cluster`, `cluster_sizes` and `coarse_edge_index`, unless `coarse` is false, which
    saves time for a model without a coarse level.
    """

    def __init__(
        self,
        trajectories: Sequence[Trajectory],
        metadata: Metadata,
        history: int,
        noise_std: float,
        coarse: bool = True,
    ) -> None:
        self.coarse, self.corner = coarse, np.array(metadata.bounds)[:, 0]
        self.trajectories, self.history, self.noise_std = trajectories, history, noise_std
        self.radius, self.box = metadata.radius, metadata.box
        self.starts = np.cumsum([0] + [len(trajectory.positions) - history for trajectory in trajectories])
        self._counts = [(len(each.particle_types), int(each.moving.sum())) for each in trajectories]

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> Data:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return self.sample(index, np.random.default_rng(int(torch.randint(2**62, ()))))

    def trajectory_of(self, index: int) -> int:
        return int(np.searchsorted(self.starts, index, side="right")) - 1

    def counts(self, index: int) -> tuple[int, int]:
        """A sample's particles, and its moving ones."""
        return self._counts[self.trajectory_of(index)]

    def impact_repeats(self) -> np.ndarray:
        """How often an epoch should hold each window: at least once, and far more with a strong acceleration.

        Impacts take a few frames of a trajectory and decide the rest of it.
        """
        strength = np.concatenate(
            [
                np.sqrt(each.acceleration[self.history - 2 :, 1].sum(axis=1) / max(1, each.moving))
                for each in survey(self.trajectories, self.box)
            ]
        )
        return np.round(np.maximum(1, 0.4 + 3.6 * np.minimum(strength / (strength.mean() or 1), 30)) ** 1.5).astype(
            np.int64
        )

    def sample(self, index: int, random: np.random.Generator) -> Data:
        which = self.trajectory_of(index)
        trajectory, first = self.trajectories[which], index - self.starts[which]
        window = trajectory.positions[first : first + self.history + 1]
        if self.box.any():  # a solver may write unwrapped coordinates, where a rollout wraps them
            turns = np.floor((window[-2] - self.corner) / np.where(self.box > 0, self.box, np.inf))
            window = (window - turns * self.box).astype(window.dtype)
        noise = np.zeros(window[:-1].shape)
        steps = random.standard_normal(noise[1:].shape) * (self.noise_std / np.sqrt(self.history - 1))
        noise[1:] = steps.cumsum(axis=0).cumsum(axis=0) * trajectory.moving[:, None]  # a random walk of the velocity
        positions = (window[:-1] + noise).astype(window.dtype)
        next_velocity = nearest_image(window[-1].astype(np.float64) - window[-2], self.box)
        last_velocity = nearest_image(positions[-1].astype(np.float64) - positions[-2], self.box)
        box = torch.from_numpy(self.box) if self.box.any() else None
        sample = Sample(
            positions=torch.from_numpy(positions.swapaxes(0, 1).copy()),
            particle_types=torch.from_numpy(trajectory.particle_types),
            material=torch.from_numpy(trajectory.material),
            acceleration=torch.from_numpy((next_velocity - last_velocity).astype(np.float32)),
            edge_index=radius_graph(torch.from_numpy(positions[-1]), self.radius, box=box),
            num_nodes=positions.shape[1],
        )
        if self.coarse:  # on a grid that lies anywhere, so that the network cannot learn where
            cell = CELL_IN_RADII * self.radius
            shifted = torch.from_numpy(positions[-1] - self.corner + cell * random.random(len(self.corner)))
            graph = coarse_graph(
                shifted, cell, REACH_IN_RADII * self.radius, torch.from_numpy(trajectory.moving), box=box
            )
            sample.cluster, sample.cluster_sizes, sample.coarse_edge_index = graph
        return sample
