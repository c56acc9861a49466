"""Rolling out a dataset's trajectories from their first frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gns_kan.data import position_errors
from gns_kan.data.metadata import Metadata
from gns_kan.data.outlets import find_outlets
from gns_kan.data.state import as_array, state_before
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.data.windows import read_particles
from gns_kan.model.scoring import particles_per_batch
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import SolidBoundary
from gns_kan.rollout.copying import on_host
from gns_kan.rollout.dataset_boundaries import DatasetBoundaries, all_particles
from gns_kan.rollout.loop import BoundaryUpdate, blocks, following_path
from gns_kan.rollout.monitor import FrameBlock, RolloutMonitor
from gns_kan.rollout.steps import Step, inference_step
from gns_kan.runtime.progress import progress_bar


def costs(trajectories: Sequence[Trajectory]) -> list[int]:
    """Particles times frames to predict, for each trajectory."""
    return [(len(run.positions) - INITIAL_FRAMES) * len(run.particle_types) for run in trajectories]


def predict(
    simulator: Simulator,
    trajectories: Sequence[Trajectory],
    metadata: Metadata,
    label: str = "Rollout",
    new_step: Callable[[], Step] | None = None,
) -> Iterator[RolloutMonitor]:
    """For each trajectory in order, its predicted frames from frame 6 on.

    The trajectories are those of a `MatchedDataset`.
    Small scenes are stepped together. A large one is computed as its frames are taken, so take them in turn.
    `new_step` makes each rollout's step, in place of the simulator's own.
    """
    with progress_bar(label, total=sum(costs(trajectories))) as bar:
        for group in _groups(trajectories, particles_per_batch(simulator)):
            step = new_step() if new_step else inference_step(simulator)
            frames: Iterable[FrameBlock] = _blocks(simulator, group, metadata, step, bar.update)
            if len(group) > 1:
                frames = list(frames)
            first = 0
            for truth in group:
                own = slice(first, first + len(truth.particle_types))
                start = truth.part(slice(INITIAL_FRAMES))
                yield RolloutMonitor(_particles(frames, own), start, metadata, simulator.calibration)
                first = own.stop


def rollout_errors(
    simulator: Simulator, trajectories: Sequence[Trajectory], metadata: Metadata, label: str = "Rollout"
) -> list[float]:
    """Each trajectory's rollout MSE."""
    rollouts = zip(predict(simulator, trajectories, metadata, label), trajectories, strict=True)
    return [
        rollout_mse((frame for block in monitor.blocks for frame in block["positions"]), truth, metadata)
        for monitor, truth in rollouts
    ]


def rollout_mse(frames: Iterable[np.ndarray], truth: Trajectory, metadata: Metadata) -> float:
    """The mean squared position error over the predicted frames, particles and axes."""
    return position_errors.rollout_mse(frames, truth.part(slice(INITIAL_FRAMES, None)).positions, metadata.box)


def _true_paths(trajectories: Sequence[Trajectory]) -> BoundaryUpdate | None:
    """Has the kinematic particles of these trajectories, if they have any, follow their true paths from frame 6 on."""
    if all(trajectory.moving.all() for trajectory in trajectories):
        return None
    paths: list[Any] = [trajectory.part(slice(INITIAL_FRAMES, None)).positions for trajectory in trajectories]
    return following_path(paths[0] if len(paths) == 1 else np.concatenate(paths, axis=1))


def _boundaries(simulator: Simulator, trajectory: Trajectory, metadata: Metadata) -> DatasetBoundaries:
    """For a trajectory with gaps, from frame 6 on. Newcomers are given 6 frames too, whatever the model reads."""
    particles = all_particles(trajectory, find_outlets(trajectory, metadata), INITIAL_FRAMES, INITIAL_FRAMES)
    later = trajectory.part(slice(INITIAL_FRAMES, None)).positions

    def true_positions(first: int, end: int, ids: Tensor) -> Tensor:
        return torch.tensor(read_particles(later, first, end, as_array(ids)), device=ids.device)

    on_device = {name: values.to(simulator.device) for name, values in particles.items()}
    return DatasetBoundaries(simulator, on_device, true_positions)


def _groups(trajectories: Sequence[Trajectory], most_particles: int) -> list[list[Trajectory]]:
    """Runs of trajectories with the same length and dtype. One with gaps is on its own."""
    groups: list[list[Trajectory]] = []
    kind = None
    particles = 0
    for trajectory in trajectories:
        frames, count, _ = trajectory.positions.shape
        particles += count
        if kind != (frames, trajectory.positions.dtype) or particles > most_particles or trajectory.has_gaps:
            groups.append([])
            kind = None if trajectory.has_gaps else (frames, trajectory.positions.dtype)
            particles = count
        groups[-1].append(trajectory)
    return groups


def _blocks(
    simulator: Simulator, group: list[Trajectory], metadata: Metadata, step: Step, progress: Callable[[int], object]
) -> Iterator[FrameBlock]:
    scenes = [(trajectory, INITIAL_FRAMES) for trajectory in group]
    if group[0].has_gaps:
        boundaries = _boundaries(simulator, group[0], metadata)
        start = boundaries.start
        update: BoundaryUpdate | None = boundaries.update
        exchange = boundaries.exchange
    else:
        start = state_before(simulator.device, scenes)
        update = _true_paths(group)
        exchange = None
    solids = SolidBoundary.of_trajectories(simulator, scenes, metadata)
    count = len(group[0].positions) - INITIAL_FRAMES
    stepped = blocks(simulator, step, start, count, metadata.wall_positions, update, exchange, solids)
    for block in on_host((block.frames for block in stepped), simulator.device):
        frames, particles, _ = block["positions"].shape
        progress(frames * particles)
        yield block


def _particles(frames: Iterable[FrameBlock], own: slice) -> Iterator[FrameBlock]:
    for block in frames:
        yield {name: values[:, own] for name, values in block.items()}
