"""A simulator's predictions one frame on from the truth, and their error."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch

from gns_kan.data.lifetimes import present_in
from gns_kan.data.metadata import Metadata
from gns_kan.data.position_errors import mean_error
from gns_kan.data.state import Frames, State, state_before
from gns_kan.data.statistics import squared_error
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import SolidBoundary
from gns_kan.nn import frozen


def particles_per_batch(simulator: Simulator) -> int:
    """Scenes are stepped together up to this size, at which the overhead of a step no longer shows."""
    return 100_000 if simulator.device.type == "cuda" else 10_000 if simulator.sees_solids else 4_000


def inputs_before(simulator: Simulator, scenes: Sequence[tuple[Trajectory, int]], metadata: Metadata) -> State:
    """What `step` takes to predict the given frame of each trajectory from the true ones before it."""
    state = state_before(simulator.device, scenes)
    solids = SolidBoundary.of_trajectories(simulator, scenes, metadata)
    return simulator.step_inputs(solids.shown(state, 0) if solids else state)


def step_once(simulator: Simulator, scenes: Sequence[tuple[Trajectory, int]], metadata: Metadata) -> Frames:
    """That step without gradients, within the walls of `metadata`."""
    state = inputs_before(simulator, scenes, metadata)
    with torch.no_grad(), frozen(simulator):
        return simulator.step(state, simulator.bounds_for(state, metadata.wall_positions))


def one_step_predictions(
    simulator: Simulator, trajectory: Trajectory, metadata: Metadata, most_frames: int | None = None
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Yield some frame numbers at a time, with those frames as predicted from the true ones before them.

    The predictions are the positions and each predicted field, as [frames, particles, width].
    They are NaN for a particle that lacks any of those frames, and a frame that no particle reaches so is left out.
    `most_frames` spreads that many frames over the trajectory, in place of all.
    """
    count = len(trajectory.particle_types)
    numbers = INITIAL_FRAMES + np.flatnonzero(trajectory.counts(INITIAL_FRAMES + 1))
    if most_frames is not None and most_frames < len(numbers):
        numbers = numbers[np.linspace(0, len(numbers) - 1, most_frames).round().astype(int)]
    names = ["positions", *(field.name for field in simulator.predicted_fields)]
    together = max(1, particles_per_batch(simulator) // count)
    for start in range(0, len(numbers), together):
        chosen = numbers[start : start + together]
        frames = step_once(simulator, [(trajectory, number) for number in chosen], metadata)
        yield chosen, {name: _by_frame(frames[name][0].cpu().numpy(), trajectory, chosen) for name in names}


def _by_frame(values: np.ndarray, trajectory: Trajectory, numbers: np.ndarray) -> np.ndarray:
    """[frames, particles, width], from the `values` [rows, width] that one step gave for the frames `numbers`."""
    if trajectory.lifetimes is None:
        return values.reshape(len(numbers), -1, values.shape[1])
    stepped = present_in(trajectory.lifetimes, numbers - 1)
    frames = np.full((*stepped.shape, values.shape[1]), np.nan, values.dtype)
    frames[stepped] = values
    has_history = present_in(trajectory.lifetimes, numbers - INITIAL_FRAMES)
    frames[~(has_history & present_in(trajectory.lifetimes, numbers))] = np.nan
    return frames


def one_step_errors(
    positions: np.ndarray, trajectory: Trajectory, numbers: np.ndarray, metadata: Metadata
) -> np.ndarray:
    """[frames]: the mean squared error of `positions` [frames, particles, dim], which predict the frames `numbers`.

    Kinematic particles count with no error, as in a rollout, and so do those that lack a history.
    """
    truth = trajectory.positions[numbers]
    follows_data = ~trajectory.moving[:, None]
    if trajectory.lifetimes is not None:
        follows_data = follows_data | ~present_in(trajectory.lifetimes, numbers - INITIAL_FRAMES)[..., None]
    return squared_error(np.where(follows_data, truth, positions), truth, metadata.box)


def one_step_mse(
    simulator: Simulator, trajectory: Trajectory, metadata: Metadata, most_frames: int | None = None
) -> float:
    """The mean squared position error one frame on from the truth, over frames, particles and axes."""
    predictions = one_step_predictions(simulator, trajectory, metadata, most_frames)
    errors = [one_step_errors(frames["positions"], trajectory, numbers, metadata) for numbers, frames in predictions]
    return mean_error(chain.from_iterable(errors))
