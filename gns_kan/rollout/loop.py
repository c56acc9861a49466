"""The one rollout loop."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gns_kan.data.formats.hdf5 import MOST_FRAMES
from gns_kan.data.state import Array, State, advanced, latest_positions, moved
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.steps import Step
from gns_kan.runtime.errors import InputError

BoundaryUpdate = Callable[[int, State], State]
"""What acts on the particles from outside after frame 1, 2 and so on.

It may move particles after any frame, and add or remove them after the last frame of a step.
"""


def states(
    simulator: Simulator,
    step: Step,
    state: State,
    frames: int,
    bounds: Array | None = None,
    update: BoundaryUpdate | None = None,
) -> Iterator[State]:
    """Yield the state at each of the next `frames` frames, with its predicted fields."""
    walls = simulator.bounds_for(state, bounds)
    given = state["positions"].shape[1]
    state = state | {"positions": state["positions"][:, -simulator.history :]}
    for number in range(frames):
        index = number % simulator.frames_per_step
        if len(state["positions"]):
            if index == 0:
                stepped = step(simulator.step_inputs(state), walls)
            state = advanced(state, stepped, index)
        if update:
            state = update(number + 1, state)
        if not latest_positions(state).isfinite().all():
            raise InputError(f"the rollout is no longer finite at frame {given + number}")
        yield state


def outputs_of(simulator: Simulator, state: State) -> dict[str, Tensor]:
    """What a rollout records of a state: the latest positions and each predicted field, as [particles, width]."""
    fields = {field.name: state[field.name] for field in simulator.predicted_fields}
    return {"positions": latest_positions(state).contiguous()} | fields


def following_path(prescribed: Array) -> BoundaryUpdate:
    """Kinematic particles take their rows of `prescribed` [frames, particles, dim]."""

    def update(frame: int, state: State) -> State:
        return moved(state, state["particle_types"] == KINEMATIC, torch.as_tensor(prescribed[frame - 1]))

    return update


def stacked(frames: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Each field over all the frames, as [frames, particles, width]."""
    return {name: torch.stack([frame[name] for frame in frames]) for name in frames[0]}


def check_steps(steps: int, particles: int, dim: int) -> None:
    """Refuse a rollout that no file could hold."""
    if steps < 1:
        raise InputError(f"steps must be 1 or more, got {steps}")
    if steps > MOST_FRAMES:
        raise InputError(
            f"{steps:,} steps of {particles:,} particles would be {8e-9 * steps * particles * dim:,.0f} GB; "
            f"the limit is {MOST_FRAMES:,} steps"
        )
