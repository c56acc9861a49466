"""The rollouts that are under way in training, and the truth for their next segments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.batches import BatchSampler
from gns_kan.data.outlets import find_outlets
from gns_kan.data.state import Frames, State, latest_positions, new_state, rows
from gns_kan.data.windows import read_particles, window_before
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import SolidBoundary
from gns_kan.rollout.dataset_boundaries import schedule
from gns_kan.train.feature_noise import FeatureNoise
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
    particles: Tensor | None = None
    """[particles]: their ascending numbers in the trajectory, if the data has particles that come and go."""
    material: Tensor | None = None
    """[particles, features] with noise, in place of the trajectory's."""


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
        self.feature_noise = None
        if recipe.feature_noise and (grains := simulator.calibration.grains):
            self.feature_noise = FeatureNoise(self.trajectories, recipe.feature_noise, grains.column)
        self.slots = {slot: PartialRollout(*saved) for slot, saved in under_way.items()}
        self.has_gaps = sampler.samples.has_gaps
        if self.has_gaps:
            self.outlets = [
                find_outlets(trajectory, simulator.calibration.metadata) for trajectory in self.trajectories
            ]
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
            start = self.sampler.samples.first_frame(window) - random.integers(self.frames)
            return self._new_rollout(number, int(np.clip(start, 0, self._starts(number) - 1)), random)
        return rollout

    def _starts(self, number: int) -> int:
        """How many frames of that trajectory a rollout can begin at."""
        return len(self.trajectories[number].positions) - self.frames - self.simulator.history + 1

    def _new_rollout(self, number: int, first_frame: int, random: np.random.Generator) -> PartialRollout:
        simulator = self.simulator
        frame = first_frame + simulator.history
        mirrored = tuple(axis for axis in self.mirror_axes if random.random() < 0.5)
        window = window_before(self.trajectories[number], frame, simulator.history)
        start = mirror_image(window.positions[:-1], mirrored, simulator.calibration.metadata)
        shift = None
        if isinstance(simulator, GridGraphSimulator):
            shift = (random.random(simulator.dim) * simulator.coarsest_cell).tolist()
        particles = torch.from_numpy(window.particles) if self.has_gaps else None
        material = None
        if self.feature_noise:
            material = torch.from_numpy(self.feature_noise.material(self.trajectories[number], first_frame, random))
        positions = torch.from_numpy(start).transpose(0, 1)
        return PartialRollout(number, frame, positions, None, shift, mirrored, particles, material)

    def segment(self, rollout: PartialRollout) -> tuple[State, Frames]:
        """The state from which the rollout goes on, and the truth from there to the end of its next segment.

        The state also says, for each particle, whether it is `held` at rest. Where particles come and go, it has a
        `schedule`, and a row of NaN for each that is yet to come. The truth then has the `frame after` too.
        """
        true = self.trajectories[rollout.trajectory]
        particles = self._particles(rollout)
        carried = {"positions": rollout.positions} | (rollout.carried or {})
        if rollout.particles is not None:
            carried = _with_newcomers(carried, len(particles), np.searchsorted(particles, rollout.particles.numpy()))
        material = true.material if rollout.material is None else rollout.material
        start = new_state("cpu", carried["positions"], true.particle_types[particles], material[particles])
        start = self.simulator.step_inputs(start | carried)
        start["held"] = torch.full((len(particles),), self._is_held(rollout))
        if rollout.grid_shift:
            start["grid_shift"] = rollout.positions.new_tensor(rollout.grid_shift).expand(len(particles), -1)
        if self._is_held(rollout):
            truth = self._held_truth(rollout, particles, latest_positions(start))
        else:
            truth = self._truth(rollout, particles)
        if self.has_gaps:
            start |= self._schedule(rollout, particles)
            truth["frame after"] = self._true_positions(rollout, self.frames, self.frames + 1, particles)
        return start, truth

    def _is_held(self, rollout: PartialRollout) -> bool:
        """Whether its next segment goes past the trajectory's end."""
        return rollout.frame + self.frames > len(self.trajectories[rollout.trajectory].positions)

    def _particles(self, rollout: PartialRollout) -> np.ndarray:
        """The ascending numbers of those in its next segment: its own, and those that will come."""
        true = self.trajectories[rollout.trajectory]
        if rollout.particles is None:
            return np.arange(len(true.particle_types))
        first, end = true.lifetimes_of().T
        comes = (rollout.frame <= first) & (first < np.minimum(end, rollout.frame + self.frames))
        return np.union1d(rollout.particles.numpy(), np.flatnonzero(comes & (not self._is_held(rollout))))

    def _true_positions(self, rollout: PartialRollout, first: int, end: int, particles: np.ndarray) -> Tensor:
        """[frames, particles, dim]. Frame 0 is the rollout's next."""
        stored = self.trajectories[rollout.trajectory].positions
        positions = read_particles(stored, rollout.frame + first, rollout.frame + end, particles)
        return torch.from_numpy(mirror_image(positions, rollout.mirrored, self.simulator.calibration.metadata))

    def _truth(self, rollout: PartialRollout, particles: np.ndarray) -> Frames:
        truth = self._true_fields(rollout, rollout.frame - 1, rollout.frame + self.frames, particles)
        return truth | {"positions": self._true_positions(rollout, -1, self.frames, particles)}

    def _held_truth(self, rollout: PartialRollout, particles: np.ndarray, positions: Tensor) -> Frames:
        """The particles stay at their `positions` [particles, dim], with the fields of the trajectory's last frame."""
        true = self.trajectories[rollout.trajectory]
        last = self._true_fields(rollout, len(true.positions) - 1, len(true.positions), particles)
        has_left = torch.from_numpy(~true.present(-1)[particles])
        last["positions"] = positions.masked_fill(has_left[:, None], torch.nan)
        return {name: values.expand(1 + self.frames, -1, -1) for name, values in last.items()}

    def _true_fields(self, rollout: PartialRollout, first: int, end: int, particles: np.ndarray) -> Frames:
        """The predicted fields and the forces, in these frames of the trajectory."""
        true = self.trajectories[rollout.trajectory]
        names = [field.name for field in self.simulator.predicted_fields]
        fields = {name: torch.tensor(read_particles(true.fields[name], first, end, particles)) for name in names}
        if true.forces is not None:
            fields["forces"] = torch.tensor(true.forces[first:end])
        return fields

    def _schedule(self, rollout: PartialRollout, particles: np.ndarray) -> State:
        outlets = self.outlets[rollout.trajectory]
        corners = mirror_image(outlets.limits.T, rollout.mirrored, self.simulator.calibration.metadata)
        outlets = outlets._replace(limits=np.sort(corners.T, axis=1))
        true = self.trajectories[rollout.trajectory]
        return schedule(true, outlets, particles, rollout.frame, self.simulator.history)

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
        if self.has_gaps:
            present = ~latest_positions(end)[:, 0].isnan()
            rollout = rollout._replace(particles=torch.from_numpy(self._particles(rollout))[present])
            end = rows(end, present)
        others = {name: values for name, values in end.items() if name != "positions"}
        frame = rollout.frame + self.frames
        self.slots[slot] = rollout._replace(frame=frame, positions=end["positions"], carried=others)


def _with_newcomers(carried: State, count: int, own_rows: np.ndarray) -> State:
    """The `carried` fields in their `own_rows` among so many. The others have NaN as their positions, and else 0."""
    fields = {}
    for name, values in carried.items():
        fields[name] = values.new_full((count, *values.shape[1:]), torch.nan if name == "positions" else 0)
        fields[name][own_rows] = values
    return fields
