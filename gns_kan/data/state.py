"""The state of the particles, as the loader, the networks, rollouts and exports all hold it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.data.windows import window_before

State = dict[str, Tensor]
"""Named fields with a row for each particle. A simulator declares its own in `Simulator.fields`.

- `positions` [particles, frames, dim], oldest first.
- `particle_types` [particles].
- `material` [particles, features].
- `batch` [particles]: each one's scene, if there are several.
- `grid_shift` [particles, dim]: in training, moves the grid of a network that has one, alike within a scene.
- `boundary` [particles, 5 + 5 dim]: the solids around each, for a simulator that sees them. A rollout sets it.
- `ids` [particles]: each one's number in its scene, where particles come and go.
- Any other field is [particles, width].
"""

Frames = dict[str, Tensor]
"""What a step gives: each carried and predicted field as [frames, particles, width], positions among them.

Of a carried field other than the positions, only the last frame is read.
"""

Array = Tensor | np.ndarray


def as_array(values: Array) -> np.ndarray:
    """On the CPU, and without gradients."""
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def new_state(
    device: torch.device | str,
    positions: Array,
    particle_types: Array,
    material: Array | None = None,
    batch: Array | None = None,
) -> State:
    """A state on `device`. Tensors keep their gradients."""
    fields = {"positions": positions, "particle_types": particle_types}
    fields["material"] = torch.empty(len(positions), 0) if material is None else material
    if batch is not None:
        fields["batch"] = batch
    return {name: torch.as_tensor(values, device=device) for name, values in fields.items()}


def state_before(device: torch.device, scenes: Sequence[tuple[Trajectory, int]]) -> State:
    """The state from which to predict the given frame of each trajectory, with each as a scene of its own.

    It has the particles that are in the frame before.
    """
    states = []
    for trajectory, frame in scenes:
        particles, window, _ = window_before(trajectory, frame, INITIAL_FRAMES)
        positions = window[:-1].swapaxes(0, 1).copy()
        states.append(new_state("cpu", positions, trajectory.particle_types[particles], trajectory.material[particles]))
    return {name: values.to(device) for name, values in batched(states).items()}


def joined(states: Sequence[State]) -> State:
    """The particles of all the states, one after another."""
    return {name: torch.cat([state[name] for state in states]) for name in states[0]}


def batched(states: Sequence[State]) -> State:
    """One state that has each of these as a scene."""
    if len(states) == 1:
        return states[0]
    scenes = [torch.full_like(state["particle_types"], number) for number, state in enumerate(states)]
    return joined(states) | {"batch": torch.cat(scenes)}


def rows(state: State, which: Tensor) -> State:
    """Some of the particles, by a mask or by their row numbers."""
    return {name: values[which] for name, values in state.items()}


def latest_positions(state: State) -> Tensor:
    """[particles, dim]."""
    return state["positions"][:, -1]


def advanced(state: State, positions: Tensor) -> State:
    """The state after the frames `positions` [frames, particles, dim]. Its oldest positions make way for them."""
    history = state["positions"]
    if positions.shape[0] < history.shape[1]:
        history = torch.cat([history[:, positions.shape[0] :], positions.transpose(0, 1)], dim=1)
    else:  # a copy, so that the state does not keep the earlier frames alive
        history = positions[-history.shape[1] :].clone().transpose(0, 1)
    return state | {"positions": history}


def single_frames[Values: (Tensor, np.ndarray)](blocks: Iterable[Mapping[str, Values]]) -> Iterator[dict[str, Values]]:
    """Each frame of some blocks of frames, with every field as [particles, width]."""
    for frames in blocks:
        for values in zip(*frames.values(), strict=True):
            yield dict(zip(frames, values, strict=True))
