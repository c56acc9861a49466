"""How particles come and go in the rollout of a trajectory that has gaps.

A particle comes where and when the data has it, and follows the data until it has a history. It goes when it passes an
outlet, so the model decides how fast a hopper drains. One that the data takes away elsewhere goes when the data says.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.outlets import Outlets
from gns_kan.data.state import State, as_array, joined, new_state, rows
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.windows import extended, window_before
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import Block, among_absent

NEVER = 2**62
SCHEDULE = "comes", "follows_until", "goes", "outlets"

TruePositions = Callable[[int, int, Tensor], Tensor]
"""From a first frame, the frame after the last and some particles' ascending rows, to [frames, particles, dim].
Frame 0 is the first that is predicted. A particle is NaN where the data lacks it."""


def schedule(trajectory: Trajectory, outlets: Outlets, particles: np.ndarray, frame: int, history: int) -> State:
    """The fields `SCHEDULE` of these `particles`, for a rollout whose frame 0 is that `frame` of the trajectory.

    - `comes` [particles]: its first frame.
    - `follows_until` [particles]: it follows the data through any step that begins before this frame.
    - `goes` [particles]: the first frame without it, unless it has passed an outlet by then.
    - `outlets` [particles, dim, 2]: the limits past which it has gone.
    """
    first, end = (trajectory.lifetimes_of(particles) - frame).T
    moving = trajectory.moving[particles]
    fields = {
        "comes": np.where(first < end, first, NEVER),
        "follows_until": np.where(moving, first + history, NEVER),
        "goes": np.where(outlets.removed[particles], end, NEVER),
        "outlets": np.where(moving[:, None, None], outlets.limits, [-np.inf, np.inf]),
    }
    return {name: torch.from_numpy(values) for name, values in fields.items()}


def all_particles(trajectory: Trajectory, outlets: Outlets, frame: int, history: int) -> State:
    """What `DatasetBoundaries` takes to predict the whole `trajectory` from that `frame` on."""
    _, count, dim = trajectory.positions.shape
    window = window_before(trajectory, frame, history)
    positions = np.full((count, history, dim), np.nan, trajectory.positions.dtype)
    positions[window.particles] = window.positions[:-1].swapaxes(0, 1)
    state = new_state("cpu", positions, trajectory.particle_types, trajectory.material)
    return state | schedule(trajectory, outlets, np.arange(count), frame, history)


class DatasetBoundaries:
    """The `start`, the `BoundaryUpdate` and the `Exchange` of one rollout.

    `particles` is a state with a `schedule`, and with a row for every particle that there will be. Those that are
    absent at the start have NaN as their positions.
    """

    def __init__(self, simulator: Simulator, particles: State, true_positions: TruePositions) -> None:
        self.simulator = simulator
        self.true_positions = true_positions
        self.schedule = {name: particles[name] for name in SCHEDULE}
        self.particles = {name: values for name, values in particles.items() if name not in SCHEDULE}
        self.particles |= simulator.step_inputs(particles)
        self.particles["ids"] = torch.arange(len(particles["positions"]), device=simulator.device)
        self.start = rows(self.particles, ~particles["positions"][:, -1, 0].isnan())

    def update(self, done: int, state: State, positions: Tensor) -> Tensor:
        """Kinematic particles follow the data, and so do those that lack a history."""
        following = torch.nonzero(self.schedule["follows_until"][state["ids"]] > done)[:, 0]
        if not len(following):
            return positions
        ids, order = state["ids"][following].sort()
        following = following[order]
        path = self.true_positions(done, done + len(positions), ids).to(positions)
        return positions.index_copy(1, following, torch.where(path.isnan(), positions[:, following], path))

    def exchange(self, done: int, block: Block) -> Block:
        """Let particles out and in, each at its own frame. The frames get a row for every particle."""
        gone = self._gone(done, block)
        staying = {name: values.masked_fill(gone[:, :, None], torch.nan) for name, values in block.frames.items()}
        frames = among_absent(self.simulator, Block(staying, block.state), self.particles["positions"][:, -1])
        state = rows(block.state, ~gone[-1])
        end = done + len(gone)
        ids = torch.nonzero((done <= self.schedule["comes"]) & (self.schedule["comes"] < end))[:, 0]
        if len(ids):
            path = self.true_positions(done, end + 1, ids)  # one frame more shows the velocity of the very latest
            frames["positions"][:, ids] = path[:-1].to(frames["positions"])
            state = joined([state, self._newcomers(ids, path)])
        return Block(frames, state)

    def _gone(self, done: int, block: Block) -> Tensor:
        """[frames, particles], for the block's own particles."""
        positions = block.frames["positions"].detach()
        ids = block.state["ids"]
        lower, upper = self.schedule["outlets"][ids].unbind(2)
        outside = ((positions < lower) | (positions > upper)).any(dim=2)
        numbers = torch.arange(done, done + len(positions), device=ids.device)
        return (outside.cumsum(dim=0) > 0) | (numbers[:, None] >= self.schedule["goes"][ids])

    def _newcomers(self, ids: Tensor, path: Tensor) -> State:
        """The state of those that outlast the step of their coming. `path` has that step's frames, and the next."""
        history = self.simulator.history
        stays = ~path[-2, :, 0].isnan()
        known = np.pad(as_array(path[:, stays]), ((history, 0), (0, 0), (0, 0)), constant_values=np.nan)
        positions = torch.from_numpy(extended(known[-history - 1 :])[:-1]).transpose(0, 1)
        return rows(self.particles, ids[stays]) | {"positions": positions.to(self.particles["positions"])}
