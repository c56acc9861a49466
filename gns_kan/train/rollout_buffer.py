"""The rollouts that are under way in training, and the truth for their next segments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.batches import BatchSampler
from gns_kan.data.state import Frames, State, latest_positions, new_state
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import SolidBoundary
from gns_kan.train.mirroring import mirror_axes, mirror_image
from gns_kan.train.rest import ends_at_rest
from gns_kan.train.settings import Recipe

HOLD = 0.25
"""A rollout goes on past the end of a trajectory that has come to rest, by this share of its frames."""
NEW_SCENES = 0.3
"""The share of restarts that go to a trajectory's first frame, if it has solids. That frame starts a new scene."""
LEAST_FORCE = 0.02
"""Of a scene's whole force on its solids. No solid's error is measured against less."""


class PartialRollout(NamedTuple):
    trajectory: int
    frame: int
    """The next to predict."""
    positions: Tensor
    """[particles, history, dim]."""
    carried: State | None = None
    """The network's other carried fields."""
    grid_shift: list[float] | None = None
    """[dim], so that a network with a grid cannot learn where that lies."""
    mirrored: tuple[int, ...] = ()
    """The axes along which it is the trajectory's mirror image."""


class RolloutBuffer:
    """Every rank holds all the rollouts, so that a run goes on with any number of ranks.

    With the recipe's `hold_at_rest`, one whose trajectory ends at rest goes on past that end, and must then stay
    wherever it lies.
    """

    def __init__(self, simulator: Simulator, sampler: BatchSampler, recipe: Recipe, under_way: dict[int, Any]) -> None:
        self.simulator = simulator
        self.sampler = sampler
        self.trajectories = sampler.samples.trajectories
        self.frames = recipe.unroll_steps * simulator.frames_per_step
        self.restart_rate = recipe.restart_rate
        tied = isinstance(simulator, GridGraphSimulator) and simulator.architecture.updater is None  # by its weights
        # A mirror would change the sign of some fields, such as a shear stress.
        mirrors = recipe.mirror and not tied and not simulator.predicted_fields
        self.mirror_axes = mirror_axes(simulator.calibration) if mirrors else []
        self.slots = {slot: PartialRollout(*saved) for slot, saved in under_way.items()}
        self.lengths = [len(trajectory.positions) for trajectory in self.trajectories]
        if recipe.hold_at_rest:
            resting = ends_at_rest(self.trajectories, simulator.calibration.metadata)
            self.lengths = [
                length + int(HOLD * length) * rests for length, rests in zip(self.lengths, resting, strict=True)
            ]

    def take(self, slot: int, random: np.random.Generator) -> PartialRollout:
        """The slot's rollout. One that has ended gives way to one from the first frames.

        A slot's first rollout begins at any frame. One that replaces another by the `restart_rate` has a frame that the
        sampler draws in its first segment, so it favours impacts if the sampler does.
        """
        rollout = self.slots.get(slot)
        ended = rollout is not None and rollout.frame + self.frames > self.lengths[rollout.trajectory]
        if rollout is None or ended:
            number = int(random.integers(len(self.trajectories)))
            starts = self._starts(number)
            return self._new_rollout(
                number, int(random.integers(min(starts, self.frames) if ended else starts)), random
            )
        if self.restart_rate and random.random() < self.restart_rate:
            if self.simulator.sees_solids and random.random() < NEW_SCENES:
                return self._new_rollout(int(random.integers(len(self.trajectories))), 0, random)
            window = int(random.choice(self.sampler.epoch))
            number = self.sampler.samples.trajectory_of(window)
            start = window - self.sampler.samples.starts[number] - random.integers(self.frames)
            return self._new_rollout(number, int(np.clip(start, 0, self._starts(number) - 1)), random)
        return rollout

    def _starts(self, number: int) -> int:
        """How many frames of that trajectory a rollout can begin at."""
        return len(self.trajectories[number].positions) - self.frames - self.simulator.history + 1

    def _new_rollout(self, number: int, first_frame: int, random: np.random.Generator) -> PartialRollout:
        simulator = self.simulator
        positions = self.trajectories[number].positions
        frame = first_frame + simulator.history
        mirrored = tuple(axis for axis in self.mirror_axes if random.random() < 0.5)
        start = mirror_image(positions[first_frame:frame], mirrored, simulator.calibration.metadata)
        shift = None
        if isinstance(simulator, GridGraphSimulator):
            shift = (random.random(simulator.dim) * simulator.coarsest_cell).tolist()
        return PartialRollout(number, frame, torch.from_numpy(start).transpose(0, 1), None, shift, mirrored)

    def segment(self, rollout: PartialRollout) -> tuple[State, Frames]:
        """The state from which the rollout goes on, and the truth from there to the end of its next segment.

        The state also says, for each particle, whether it is `held` at rest.
        """
        true = self.trajectories[rollout.trajectory]
        start = new_state("cpu", rollout.positions, true.particle_types, true.material) | (rollout.carried or {})
        start = self.simulator.step_inputs(start)
        count = len(true.particle_types)
        window = slice(rollout.frame - 1, rollout.frame + self.frames)
        held = window.stop > len(true.positions)
        start["held"] = torch.full((count,), held)
        if rollout.grid_shift:
            start["grid_shift"] = rollout.positions.new_tensor(rollout.grid_shift).expand(count, -1)

        truth = {field.name: true.fields[field.name] for field in self.simulator.predicted_fields}
        if true.forces is not None:
            truth["forces"] = true.forces
        if held:
            last = {name: torch.tensor(values[-1]) for name, values in truth.items()}
            last["positions"] = latest_positions(start)
            return start, {name: values.expand(1 + self.frames, -1, -1) for name, values in last.items()}
        frames = {name: torch.tensor(values[window]) for name, values in truth.items()}
        positions = mirror_image(true.positions[window], rollout.mirrored, self.simulator.calibration.metadata)
        return start, frames | {"positions": torch.from_numpy(positions)}

    def solids(self, rollouts: Sequence[PartialRollout]) -> SolidBoundary | None:
        """For the next segments of these rollouts, as one batch."""
        scenes = [(self.trajectories[rollout.trajectory], rollout.frame) for rollout in rollouts]
        return SolidBoundary.of_trajectories(self.simulator, scenes, self.simulator.calibration.metadata)

    def force_scales(self, rollouts: Sequence[PartialRollout]) -> Tensor:
        """[solids]: for the same batch, the usual force on each over its whole trajectory."""
        scales = []
        for rollout in rollouts:
            forces = self.trajectories[rollout.trajectory].forces
            assert forces is not None
            usual = np.sqrt(np.square(forces).sum(axis=2).mean(axis=0))
            scales.append(usual + LEAST_FORCE * usual.sum() + 1e-30)
        return torch.from_numpy(np.concatenate(scales))

    def put_back(self, slot: int, rollout: PartialRollout, end: State) -> None:
        """Keep the rollout for later, with the carried fields at the `end` of its segment."""
        others = {name: values for name, values in end.items() if name != "positions"}
        frame = rollout.frame + self.frames
        self.slots[slot] = rollout._replace(frame=frame, positions=end["positions"], carried=others)
