"""Rolling out a dataset's trajectories from their first frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import squared_error
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.scoring import batch_inputs, particles_per_batch
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import unchecked_frames
from gns_kan.rollout.monitor import RolloutMonitor
from gns_kan.rollout.steps import Step
from gns_kan.runtime.progress import progress_bar


def costs(trajectories: Sequence[Trajectory]) -> list[int]:
    """Particles times steps, for each."""
    return [(len(each.positions) - INITIAL_FRAMES) * len(each.particle_types) for each in trajectories]


def predict(
    simulator: Simulator,
    trajectories: Sequence[Trajectory],
    metadata: Metadata,
    label: str = "Rollout",
    new_step: Callable[[], Step] | None = None,
) -> Iterator[RolloutMonitor]:
    """For each trajectory in order, its predicted frames [particles, dim] from frame 6 on.

    The trajectories are those of a `MatchedDataset`.
    Small scenes are stepped together. A large one is computed as its frames are taken, so take them in turn.
    `new_step` makes each rollout's step, in place of the simulator's own.
    """
    with progress_bar(label, total=sum(costs(trajectories))) as bar:
        for group in _groups(trajectories, particles_per_batch(simulator)):
            rollouts: list[Any] = [_frames(simulator, group, metadata, bar, new_step() if new_step else None)]
            if len(group) > 1:
                ends = np.cumsum([len(each.particle_types) for each in group])
                rollouts = np.split(np.stack(list(rollouts[0])), ends[:-1], axis=1)
            for frames, truth in zip(rollouts, group, strict=True):
                start = truth.part(slice(INITIAL_FRAMES))
                yield RolloutMonitor(frames, start, metadata, simulator.calibration)


def rollout_errors(
    simulator: Simulator, trajectories: Sequence[Trajectory], metadata: Metadata, label: str = "Rollout"
) -> list[float]:
    """Each trajectory's rollout MSE."""
    rollouts = zip(predict(simulator, trajectories, metadata, label), trajectories, strict=True)
    return [rollout_mse(watch.frames, truth, metadata) for watch, truth in rollouts]


def rollout_mse(frames: Iterable[np.ndarray], truth: Trajectory, metadata: Metadata) -> float:
    """The mean squared position error over the predicted frames, particles and axes."""
    numbered = enumerate(frames, start=INITIAL_FRAMES)
    return float(np.mean([squared_error(frame, truth.positions[k], metadata.box) for k, frame in numbered]))


def _groups(trajectories: Sequence[Trajectory], most_particles: int) -> list[list[Trajectory]]:
    """Runs of trajectories with the same length and dtype."""
    groups: list[list[Trajectory]] = []
    kind, particles = None, 0
    for trajectory in trajectories:
        frames, count, _ = trajectory.positions.shape
        particles += count
        if kind != (frames, trajectory.positions.dtype) or particles > most_particles:
            groups.append([])
            kind, particles = (frames, trajectory.positions.dtype), count
        groups[-1].append(trajectory)
    return groups


def _frames(
    simulator: Simulator, group: list[Trajectory], metadata: Metadata, bar: Any, step: Step | None
) -> Iterator[np.ndarray]:
    inputs = batch_inputs(simulator, [(each, INITIAL_FRAMES) for each in group], metadata)
    truth = [each.part(slice(INITIAL_FRAMES, None)).positions for each in group]
    prescribed: Any = None
    if not all(each.moving.all() for each in group):
        prescribed = truth[0] if len(group) == 1 else np.concatenate(truth, axis=1)
    for frame in unchecked_frames(simulator, steps=len(truth[0]), prescribed=prescribed, step=step, **inputs):
        bar.update(len(frame))
        yield frame.cpu().numpy()
