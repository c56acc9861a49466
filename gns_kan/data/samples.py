"""Training samples, as PyTorch Geometric graphs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gns_kan.data.metadata import Metadata
from gns_kan.data.state import new_state
from gns_kan.data.statistics import nearest_image
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of
from gns_kan.data.windows import read_particles, window_before
from gns_kan.graph.building import build_graph, coarse_cell


class Sample(Data):
    """A particle state with its targets and its graph. PyTorch Geometric batches it with its clusters kept apart."""

    def __inc__(self, key: str, value: Any, *arguments: Any, **options: Any) -> Any:
        if key in ("cluster", "coarse_edge_index"):
            return len(self.cluster_sizes)
        return super().__inc__(key, value, *arguments, **options) if key in ("edge_index", "batch") else 0

    def __cat_dim__(self, key: str, value: Any, *arguments: Any, **options: Any) -> Any:
        # By default any name with "index" in it counts as edges, which a field such as plasticity_index is not.
        return super().__cat_dim__(key, value, *arguments, **options) if key.endswith("edge_index") else 0


class ParticleCounts(NamedTuple):
    all: int
    moving: int
    """Those of them that have a loss."""


def _windows(trajectory: Trajectory, history: int) -> np.ndarray:
    """[windows, 3]: the first frame of each, and its `ParticleCounts`."""
    with_loss = trajectory.counts(history + 1, moving=True)
    first_frames = np.flatnonzero(with_loss) if trajectory.has_gaps else np.arange(len(with_loss))
    return np.column_stack([first_frames, trajectory.counts()[first_frames + history - 1], with_loss[first_frames]])


class Samples(torch.utils.data.Dataset[Data]):
    """Every window of `history` frames that has a frame after it, with training noise.

    A sample has:

    - the state: `positions` [particles, history, dim], `particle_types` and `material`;
    - the target `acceleration` [particles, dim], which also undoes the noise on the last velocity;
    - each of the trajectory's fields at the next frame, under its own name;
    - unless `graph` is false, `edge_index`;
    - unless `coarse` is false too, the coarse graph: `cluster`, `cluster_sizes` and `coarse_edge_index`.

    Where particles come and go, a sample has those of its latest frame, and `has_target` [particles]. That is false
    for the ones that lack a full history or the next frame, which are neighbours only and whose targets mean nothing.
    A window in which no moving particle has a target is left out.

    A sample that is taken by its index also has the latest positions as `pos`, where PyTorch Geometric's transforms
    look for them, and `transform` is applied to it.
    """

    def __init__(
        self,
        trajectories: Sequence[Trajectory],
        metadata: Metadata,
        history: int,
        noise_std: float,
        coarse: bool = True,
        *,
        graph: bool = True,
        search: str = "cells",
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        self.trajectories = trajectories
        self.history = history
        self.noise_std = noise_std
        self.coarse = coarse
        self.graph = graph
        self.search = search
        self.transform = transform
        self.radius = metadata.radius
        self.box = metadata.box
        self.corner = np.array(metadata.bounds)[:, 0]
        self.has_gaps = any(trajectory.has_gaps for trajectory in trajectories)
        windows = [_windows(trajectory, history) for trajectory in trajectories]
        self.starts = np.cumsum([0, *map(len, windows)])
        self._windows = np.concatenate([np.empty((0, 3), np.int64), *windows])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> Data:
        if not 0 <= index < len(self):
            raise IndexError(index)
        sample = self.sample(index, np.random.default_rng(int(torch.randint(2**62, ()))))
        sample.pos = sample.positions[:, -1].clone()
        return self.transform(sample) if self.transform else sample

    def trajectory_of(self, index: int) -> int:
        return int(np.searchsorted(self.starts, index, side="right")) - 1

    def first_frame(self, index: int) -> int:
        """Of that sample's history, in its trajectory."""
        return int(self._windows[index, 0])

    def counts(self, index: int) -> ParticleCounts:
        return ParticleCounts(*self._windows[index, 1:].tolist())

    def impact_repeats(self) -> np.ndarray:
        """How often an epoch should hold each window: at least once, and far more with a strong acceleration.

        Impacts take a few frames of a trajectory and decide the rest of it.
        """
        mean_squares = []
        first_frames = np.split(self._windows[:, 0], self.starts[1:-1])
        for statistics, first in zip(statistics_of(self.trajectories, self.box), first_frames, strict=True):
            each_frame = statistics.acceleration[:, 1].sum(axis=1) / np.maximum(1, statistics.acceleration_counts)
            mean_squares.append(each_frame[first + self.history - 2])
        strength = np.sqrt(np.concatenate(mean_squares))
        relative = np.minimum(strength / (strength.mean() or 1), 30)
        return np.round(np.maximum(1, 0.4 + 3.6 * relative) ** 1.5).astype(np.int64)

    def sample(self, index: int, random: np.random.Generator) -> Data:
        """The sample at `index`, with noise from `random`."""
        trajectory = self.trajectories[self.trajectory_of(index)]
        following = self.first_frame(index) + self.history
        particles, window, has_target = window_before(trajectory, following, self.history)
        moving = trajectory.moving[particles]
        window = self._wrapped(window)
        positions = (window[:-1] + self._noise(moving, random)).astype(window.dtype)
        next_velocity = nearest_image(window[-1].astype(np.float64) - window[-2], self.box)
        last_velocity = nearest_image(positions[-1].astype(np.float64) - positions[-2], self.box)

        types = trajectory.particle_types[particles]
        fields = new_state("cpu", positions.swapaxes(0, 1).copy(), types, trajectory.material[particles])
        fields["acceleration"] = torch.from_numpy((next_velocity - last_velocity).astype(np.float32))
        for name, frames in trajectory.fields.items():
            fields[name] = torch.tensor(read_particles(frames, following, following + 1, particles)[0]).nan_to_num()
        if self.has_gaps:
            fields["has_target"] = torch.from_numpy(has_target)
        if self.graph:
            fields |= self._graph(positions[-1], moving, random)
        sample = Sample(num_nodes=positions.shape[1])
        for name, values in fields.items():
            sample[name] = values
        return sample

    def _wrapped(self, window: np.ndarray) -> np.ndarray:
        """A solver may write unwrapped coordinates along a periodic axis, where a rollout wraps them."""
        if not self.box.any():
            return window
        turns = np.floor((window[-2] - self.corner) / np.where(self.box > 0, self.box, np.inf))
        return (window - turns * self.box).astype(window.dtype)

    def _noise(self, moving: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """[history, particles, dim]: what a random walk of the moving particles' velocity adds to their positions."""
        noise = np.zeros((self.history, len(moving), len(self.box)))
        steps = random.standard_normal(noise[1:].shape) * (self.noise_std / np.sqrt(self.history - 1))
        noise[1:] = steps.cumsum(axis=0).cumsum(axis=0) * moving[:, None]
        return noise

    def _graph(self, points: np.ndarray, moving: np.ndarray, random: np.random.Generator) -> dict[str, Tensor]:
        grid_points = None
        if self.coarse:  # on a grid that lies anywhere, so that the network cannot learn where
            shift = coarse_cell(self.radius) * random.random(len(self.corner))
            grid_points = torch.from_numpy(points - self.corner + shift)
        box = torch.from_numpy(self.box) if self.box.any() else None
        edges, coarse = build_graph(
            torch.from_numpy(points), self.radius, torch.from_numpy(moving), None, box, grid_points, self.search
        )
        if coarse is None:
            return {"edge_index": edges}
        return {
            "edge_index": edges,
            "cluster": coarse.cluster,
            "cluster_sizes": coarse.sizes,
            "coarse_edge_index": coarse.edges,
        }
