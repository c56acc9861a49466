"""A simulator against true trajectories: its inputs from them, and its error over one step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import squared_error
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.nn import frozen


def particles_per_batch(simulator: Simulator) -> int:
    """Scenes are stepped together up to this size, at which the overhead of a step no longer shows."""
    return 100_000 if simulator.embedding.weight.is_cuda else 4_000


def batch_inputs(simulator: Simulator, scenes: Sequence[tuple[Trajectory, int]], metadata: Metadata) -> dict[str, Any]:
    """The simulator's arguments, on its device, to predict the given frame of each trajectory."""
    arrays = {
        "positions": [t.positions[frame - INITIAL_FRAMES : frame].swapaxes(0, 1) for t, frame in scenes],
        "particle_types": [t.particle_types for t, _ in scenes],
        "material": [t.material for t, _ in scenes],
        "bounds": [metadata.wall_positions],
        "batch": [np.full(len(t.particle_types), index) for index, (t, _) in enumerate(scenes)],
    }
    device = simulator.embedding.weight.device
    return {name: torch.from_numpy(np.concatenate(parts)).to(device) for name, parts in arrays.items()}


def one_step_mse(
    simulator: Simulator, trajectory: Trajectory, metadata: Metadata, most_frames: int | None = None
) -> float:
    """The mean squared position error after one step from the truth, over frames, particles and axes.

    Kinematic particles count with no error, as in a rollout. `most_frames` spreads that many over the trajectory.
    """
    length, count, _ = trajectory.positions.shape
    frames = np.arange(INITIAL_FRAMES, length)
    if most_frames is not None and most_frames < len(frames):
        frames = frames[np.linspace(0, len(frames) - 1, most_frames).round().astype(int)]
    together, total = max(1, particles_per_batch(simulator) // count), 0.0
    with torch.no_grad(), frozen(simulator):
        for start in range(0, len(frames), together):
            chosen = frames[start : start + together]
            predicted = simulator(**batch_inputs(simulator, [(trajectory, frame) for frame in chosen], metadata))
            truth = trajectory.positions[chosen]
            following = np.where(trajectory.moving[:, None], predicted.cpu().numpy().reshape(truth.shape), truth)
            total += squared_error(following, truth, metadata.box).sum()
    return float(total / len(frames))
