"""The one rollout loop."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.formats.hdf5 import MOST_FRAMES
from gns_kan.data.state import Array, Frames, State, advanced, single_frames
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import SolidBoundary
from gns_kan.rollout.copying import contiguous
from gns_kan.rollout.padded_step import FiniteFrames
from gns_kan.rollout.steps import Step, memory_names
from gns_kan.runtime.errors import InputError


class Block(NamedTuple):
    """What one step of a rollout gives."""

    frames: Frames
    """The positions and each predicted field, as [frames, particles, width]."""
    state: State
    """After the last of those frames."""


BoundaryUpdate = Callable[[int, State, Tensor], Tensor]
"""Moves particles from outside. It takes the number of frames before a step, the state at the step's start, and the
step's positions [frames, particles, dim], and returns the positions that hold instead. These must be finite."""
Exchange = Callable[[int, Block], Block]
"""Lets particles in and out. It takes the number of frames before a step, and the step's block."""


def blocks(
    simulator: Simulator,
    step: Step,
    state: State,
    frames: int,
    bounds: Array | None = None,
    update: BoundaryUpdate | None = None,
    exchange: Exchange | None = None,
    solids: SolidBoundary | None = None,
) -> Iterator[Block]:
    """Yield the next `frames` frames, a step at a time. The last step is cut short if it would give too many.

    A simulator that sees solids gets the `solids`, or else walls at the `bounds`.
    """
    walls = simulator.bounds_for(state, bounds)
    if simulator.sees_solids and solids is None:
        solids = SolidBoundary.of_walls(simulator, state, walls)
    given = state["positions"].shape[1]
    state = _with_history(simulator, state)
    widths = _widths(simulator)
    memories = memory_names(simulator)

    def next_block(done: int, state: State) -> Block:
        count = min(simulator.frames_per_step, frames - done)
        known_to_be_finite = False
        if state["positions"].shape[0]:
            stepped = step(simulator.step_inputs(solids.shown(state, done) if solids else state), walls)
            known_to_be_finite = isinstance(stepped, FiniteFrames)
            state = state | {name: stepped[name][-1] for name in memories}
            outputs = {name: stepped[name] for name in widths}
        else:
            outputs = {name: walls.new_empty(count, 0, width) for name, width in widths.items()}
        if count < simulator.frames_per_step:
            outputs = {name: values[:count] for name, values in outputs.items()}
        if update:
            outputs["positions"] = update(done, state, contiguous(outputs["positions"]))
        if not known_to_be_finite:
            _check_finite(outputs["positions"], given + done)
        if solids:
            outputs["positions"] = solids.kept_out(state, contiguous(outputs["positions"]), done)
        block = Block(outputs, advanced(state, outputs["positions"]))
        return exchange(done, block) if exchange else block

    for done in range(0, frames, simulator.frames_per_step):
        block = next_block(done, state)
        state = block.state
        yield block
        del block  # so that the next step can use its memory


def states(
    simulator: Simulator,
    step: Step,
    state: State,
    frames: int,
    bounds: Array | None = None,
    update: BoundaryUpdate | None = None,
) -> Iterator[State]:
    """Yield the state at each of the next `frames` frames, with its predicted fields.

    Within a step, a carried field other than the positions already has its value of the step's end.
    """
    latest = _with_history(simulator, state)
    for block in blocks(simulator, step, state, frames, bounds, update):
        for frame in single_frames([block.frames]):
            latest = advanced(latest, frame["positions"][None])
            yield block.state | frame | {"positions": latest["positions"]}


def following_path(prescribed: Array) -> BoundaryUpdate:
    """For one rollout: kinematic particles take their rows of `prescribed` [frames, particles, dim]."""
    kinematic = None

    def update(done: int, state: State, positions: Tensor) -> Tensor:
        nonlocal kinematic
        if kinematic is None:
            kinematic = torch.nonzero(state["particle_types"] == KINEMATIC)[:, 0]
        path = prescribed[done : done + positions.shape[0]]
        if not isinstance(path, Tensor):
            path = torch.as_tensor(np.ascontiguousarray(path))
        path = path.to(positions.device, non_blocking=positions.is_cuda)
        return positions.index_copy(1, kinematic, path[:, kinematic].to(positions))

    return update


def absent_frames(simulator: Simulator, count: int, points: Tensor) -> Frames:
    """So many frames of NaN for every particle, with the dtype and the device of their `points` [particles, dim]."""
    widths = _widths(simulator)
    return {name: points.new_full((count, len(points), width), torch.nan) for name, width in widths.items()}


def among_absent(simulator: Simulator, block: Block, points: Tensor) -> Frames:
    """The block's frames in the rows of its state's `ids`, among the `absent_frames` of all particles."""
    frames = absent_frames(simulator, len(block.frames["positions"]), points)
    for name, values in block.frames.items():
        frames[name].index_copy_(1, block.state["ids"], values.to(frames[name]))
    return frames


def _widths(simulator: Simulator) -> dict[str, int]:
    """Of the fields in a block's frames."""
    return {"positions": simulator.dim} | {field.name: field.width for field in simulator.predicted_fields}


def _with_history(simulator: Simulator, state: State) -> State:
    return state | {"positions": state["positions"][:, -simulator.history :]}


def _check_finite(positions: Tensor, first_frame: int) -> None:
    if math.isfinite(positions.sum().item()):
        return
    for number, frame in enumerate(positions, start=first_frame):  # the sum alone may have overflowed
        if not frame.isfinite().all():
            raise InputError(f"the rollout is no longer finite at frame {number}")


def check_steps(steps: int, particles: int, dim: int) -> None:
    """Refuse a rollout that no file could hold."""
    if steps < 1:
        raise InputError(f"steps must be 1 or more, got {steps}")
    if steps > MOST_FRAMES:
        raise InputError(
            f"{steps:,} steps of {particles:,} particles would be {8e-9 * steps * particles * dim:,.0f} GB; "
            f"the limit is {MOST_FRAMES:,} steps"
        )
