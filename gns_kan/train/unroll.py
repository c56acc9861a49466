"""Training on the model's own rollouts, a segment at a time, with gradients through each segment.

One-step training cannot see a slight bias, such as a drag, that adds up over a rollout. Here it is the error.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.data.batches import BatchSampler
from gns_kan.data.state import Frames, State, batched, latest_positions, new_state
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.graph.radius import nearest_image
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import following_path, states
from gns_kan.rollout.steps import checkpointed_step
from gns_kan.runtime.devices import autocast
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.loss import field_error
from gns_kan.train.objectives import distributed, gradient_pass
from gns_kan.train.rest import ends_at_rest
from gns_kan.train.settings import Recipe

BUFFERED_BATCHES = 2
"""Batches of rollouts under way. With many more, their errors are those of weights long gone, and training swings."""
LOOK_AHEAD = 3.0
"""An error in velocity counts as the distance that it would make over this many segments."""
FLOOR = 0.05
"""In radii. Under it, a scene's loss is a square again."""
HOLD = 0.25
"""A rollout goes on past the end of a trajectory that has come to rest, by this share of its frames."""


class PartialRollout(NamedTuple):
    trajectory: int
    frame: int
    """The next to predict."""
    positions: Tensor
    """[particles, history, dim]."""
    carried: State | None = None
    """The network's other carried fields."""


class UnrolledLoss(nn.Module):
    """About the root mean square distance from the truth in radii, summed over scenes.

    A distance over a radius counts less than its square. With the root for each scene, a few chaotic ones do not
    drown the rest. Each predicted field adds its mean `field_error`, times `field_weight`.
    """

    def __init__(
        self,
        simulator: Simulator,
        frames: int,
        precision: str,
        checkpoint_activations: bool,
        field_weight: float = Recipe.field_weight,
    ) -> None:
        super().__init__()
        self.simulator = simulator
        self.frames = frames
        self.precision = precision
        self.checkpoint_activations = checkpoint_activations
        self.field_weight = field_weight

    def forward(self, start: State, truth: Frames) -> tuple[Tensor, State]:
        """`truth` has 1 + `frames` frames, from the start's latest. Also returns the carried fields at the end."""
        simulator = self.simulator
        features = simulator.features
        true_positions = truth["positions"]
        box = features.box(simulator.bounds_for(start))
        moving = start["particle_types"] != KINEMATIC
        step = checkpointed_step(simulator) if self.checkpoint_activations else simulator.step
        distances = torch.zeros_like(true_positions[0, :, 0])
        field_errors = torch.zeros_like(distances)
        last_error = nearest_image(latest_positions(start) - true_positions[0], box)
        state = start
        try:
            with autocast(simulator.device, self.precision):
                unrolled = states(simulator, step, start, self.frames, None, following_path(true_positions[1:]))
                for frame, state in enumerate(unrolled, start=1):
                    error = nearest_image(latest_positions(state) - true_positions[frame], box)
                    square = (error.square() + (LOOK_AHEAD * self.frames * (error - last_error)).square()).sum(dim=1)
                    distances = distances + 2 * ((1 + square / features.radius**2).sqrt() - 1) * moving
                    last_error = error
                    for name in (field.name for field in simulator.predicted_fields):
                        standard = features.standard_field(name, state[name])
                        errors = field_error(simulator, name, standard, truth[name][frame], robust=True)
                        field_errors = field_errors + errors * moving
        except InputError:  # no longer finite: all ranks skip this step
            every_weight = torch.stack([parameter.sum() for parameter in self.parameters()]).sum()
            distances = distances.detach() + torch.nan * every_weight

        batch = start.get("batch", torch.zeros_like(start["particle_types"]))
        scenes = (batch == batch.unique()[:, None]).to(distances)

        def scene_means(totals: Tensor) -> Tensor:
            return scenes @ totals / (scenes @ moving.to(totals)).clamp(min=1) / self.frames

        losses = (scene_means(distances) + FLOOR**2).sqrt() + self.field_weight * scene_means(field_errors)
        end = simulator.step_inputs(state)
        carried = {field.name: end[field.name].detach() for field in simulator.fields if field.role == "carried"}
        return losses.sum(), carried


class UnrolledObjective:
    """Each step takes a batch of the rollouts under way one segment further, or as many batches as `passes`."""

    def __init__(
        self,
        loss: UnrolledLoss,
        sampler: BatchSampler,
        batch_size: int,
        ranks: Ranks,
        samples_seen: int,
        under_way: dict[int, Any] | None = None,
        passes: int = 1,
        hold: bool = False,
    ) -> None:
        self.loss = distributed(loss, loss.simulator, ranks)
        self.buffer = RolloutBuffer(loss.simulator, sampler, loss.frames, under_way or {}, hold)
        self.count = batch_size * passes * ranks.size
        self.passes = passes
        self.seed = sampler.seed
        self.ranks = ranks
        self.samples_seen = samples_seen

    def backward(self) -> Tensor:
        self.samples_seen += self.count
        random = np.random.default_rng([self.seed, 2, self.samples_seen])
        slots = random.choice(BUFFERED_BATCHES * self.count, self.count, replace=False).tolist()
        chosen = [self.buffer.take(slot, random) for slot in slots]
        losses = []

        def work(jobs: list[int]) -> Sequence[State]:
            batches = np.array_split(jobs, min(self.passes, len(jobs)))
            ends = []
            for batch in batches:
                with gradient_pass(self.loss, last=batch is batches[-1]):
                    loss, batch_ends = self._backward([chosen[job] for job in batch])
                losses.append(loss)
                ends += batch_ends
            return ends

        ends: list[Any] = self.ranks.map_balanced(work, [len(rollout.positions) for rollout in chosen])
        for slot, rollout, end in zip(slots, chosen, ends, strict=True):
            self.buffer.put_back(slot, rollout, end)
        return torch.stack(losses).sum()

    def _backward(self, rollouts: Sequence[PartialRollout]) -> tuple[Tensor, list[State]]:
        """Add the gradients of the rollouts' next segments. Returns their loss, and each one's carried fields."""
        starts, truths = zip(*map(self.buffer.segment, rollouts), strict=True)
        truth = {name: torch.cat([frames[name] for frames in truths], dim=1) for name in truths[0]}
        total, carried = self.loss(batched(starts), truth)
        loss = total.float() * self.ranks.size / self.count
        loss.backward()
        sizes = [len(start["positions"]) for start in starts]
        parts = {name: values.cpu().split(sizes) for name, values in carried.items()}
        return loss.detach(), [{name: parts[name][index].clone() for name in parts} for index in range(len(starts))]

    def state(self) -> dict[int, Any]:
        return {slot: tuple(rollout) for slot, rollout in self.buffer.slots.items()}

    def close(self) -> None:
        pass


class RolloutBuffer:
    """The rollouts under way. Every rank holds all of them, so that a run goes on with any number of ranks.

    With `hold`, one whose trajectory ends at rest goes on past that end, and must then stay wherever it lies.
    """

    def __init__(
        self, simulator: Simulator, sampler: BatchSampler, frames: int, under_way: dict[int, Any], hold: bool
    ) -> None:
        self.simulator = simulator
        self.trajectories = sampler.samples.trajectories
        self.frames = frames
        self.slots = {slot: PartialRollout(*saved) for slot, saved in under_way.items()}
        self.lengths = [len(trajectory.positions) for trajectory in self.trajectories]
        if hold:
            resting = ends_at_rest(self.trajectories, sampler.samples.box)
            self.lengths = [
                length + int(HOLD * length) * rests for length, rests in zip(self.lengths, resting, strict=True)
            ]

    def take(self, slot: int, random: np.random.Generator) -> PartialRollout:
        """The slot's rollout. One that has ended gives way to a new one; a slot's first begins at any frame."""
        rollout = self.slots.get(slot)
        if rollout and rollout.frame + self.frames <= self.lengths[rollout.trajectory]:
            return rollout
        history = self.simulator.history
        number = int(random.integers(len(self.trajectories)))
        positions = self.trajectories[number].positions
        starts = len(positions) - self.frames - history + 1
        frame = history + int(random.integers(min(starts, self.frames) if rollout else starts))
        return PartialRollout(number, frame, torch.tensor(positions[frame - history : frame]).transpose(0, 1))

    def segment(self, rollout: PartialRollout) -> tuple[State, Frames]:
        """The state from which the rollout goes on, and the truth from there to the end of its next segment."""
        device = self.simulator.device
        true = self.trajectories[rollout.trajectory]
        start = new_state(device, rollout.positions, true.particle_types, true.material)
        start |= {name: values.to(device) for name, values in (rollout.carried or {}).items()}
        window = slice(rollout.frame - 1, rollout.frame + self.frames)
        truth = {field.name: true.fields[field.name] for field in self.simulator.predicted_fields}
        truth["positions"] = true.positions
        if window.stop <= len(true.positions):
            frames = {name: torch.tensor(values[window], device=device) for name, values in truth.items()}
        else:
            last = {name: torch.tensor(values[-1], device=device) for name, values in truth.items()}
            last["positions"] = latest_positions(start)
            frames = {name: values.expand(1 + self.frames, -1, -1) for name, values in last.items()}
        return self.simulator.step_inputs(start), frames

    def put_back(self, slot: int, rollout: PartialRollout, end: State) -> None:
        """Keep the rollout for later, with the carried fields at the `end` of its segment."""
        others = {name: values for name, values in end.items() if name != "positions"}
        self.slots[slot] = PartialRollout(rollout.trajectory, rollout.frame + self.frames, end["positions"], others)
