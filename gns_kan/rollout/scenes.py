"""Rolling out a dataset's trajectories from their first frames."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.scoring import batch_inputs, check_fit, particles_per_batch
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import rollout_frames
from gns_kan.runtime.progress import progress_bar


def predict(
    simulator: Simulator, trajectories: Sequence[Trajectory], metadata: Metadata, label: str = "Rollout"
) -> Iterator[Iterable[np.ndarray]]:
    """For each trajectory in order, its predicted frames [particles, dim] from frame 6 on.

    Small scenes are stepped together. A large one is computed as its frames are taken, so take them in turn.
    """
    for trajectory in trajectories:
        check_fit(simulator, trajectory, metadata)
    work = sum(each.positions[INITIAL_FRAMES:, :, 0].size for each in trajectories)
    with progress_bar(label, total=work) as bar:
        for group in _groups(trajectories, particles_per_batch(simulator)):
            frames = _frames(simulator, group, metadata, bar)
            if len(group) == 1:
                yield frames
            else:
                ends = np.cumsum([len(each.particle_types) for each in group])
                yield from np.split(np.stack(list(frames)), ends[:-1], axis=1)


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


def _frames(simulator: Simulator, group: list[Trajectory], metadata: Metadata, bar: Any) -> Iterator[np.ndarray]:
    inputs = batch_inputs(simulator, [(each, INITIAL_FRAMES) for each in group], metadata)
    truth = [each.positions[INITIAL_FRAMES:] for each in group]
    prescribed = None
    if not all(each.moving.all() for each in group):
        prescribed = np.concatenate(truth, axis=1)
    for frame in rollout_frames(simulator, steps=len(truth[0]), prescribed=prescribed, **inputs):
        bar.update(len(frame))
        yield frame.cpu().numpy()
