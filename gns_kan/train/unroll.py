"""Training on the model's own rollouts, a stretch at a time, with gradients through each stretch.

One-step training cannot see a slight bias, such as a drag, that adds up over a rollout. Here it is the error.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.data.batches import BatchSampler
from gns_kan.data.trajectory import KINEMATIC, Trajectory
from gns_kan.graph import nearest_image
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import Particles, following_path, states
from gns_kan.rollout.steps import checkpointed_step
from gns_kan.runtime.devices import autocast
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks

POOL = 2
"""Batches of rollouts under way. With many more, their errors are those of weights long gone, and training swings."""
LOOK_AHEAD = 3.0
"""An error in velocity counts as the distance that it would make over this many stretches."""
FLOOR = 0.05
"""In radii. Under it, a scene's loss is a square again."""


class PartialRollout(NamedTuple):
    trajectory: int
    frame: int
    """The next to predict."""
    history: Tensor


class UnrolledLoss(nn.Module):
    """About the root mean square distance from the truth in radii, summed over scenes.

    A distance over a radius counts less than its square. With the root for each scene, a few chaotic ones do not
    drown the rest.
    """

    def __init__(self, simulator: Simulator, steps: int, precision: str, checkpoint_activations: bool) -> None:
        super().__init__()
        self.simulator, self.steps, self.precision, self.checkpoint = (
            simulator,
            steps,
            precision,
            checkpoint_activations,
        )

    def forward(self, start: Particles, truth: Tensor) -> tuple[Tensor, Tensor]:
        """`truth` is [1 + steps, particles, dim]. Also returns the history at the end."""
        features, total = self.simulator.features, torch.zeros_like(truth[0, :, 0])
        box, moving = features.box(features.bounds.to(truth)), start.types != KINEMATIC
        step = checkpointed_step(self.simulator) if self.checkpoint else self.simulator
        before, state = nearest_image(start.positions - truth[0], box), start
        try:
            with autocast(truth.device, self.precision):
                unrolled = states(step, start, self.steps, None, following_path(truth[1:]))
                for state, true in zip(unrolled, truth[1:], strict=True):
                    error = nearest_image(state.positions - true, box)
                    square = (error.square() + (LOOK_AHEAD * self.steps * (error - before)).square()).sum(dim=1)
                    total, before = total + 2 * ((1 + square / features.radius**2).sqrt() - 1) * moving, error
        except InputError:  # no longer finite: all ranks skip this step
            total = total.detach() + torch.nan * torch.stack([each.sum() for each in self.parameters()]).sum()
        scenes = (start.batch == start.batch.unique()[:, None]).to(total)
        means = scenes @ total / (scenes @ moving.to(total)).clamp(min=1) / self.steps
        return (means + FLOOR**2).sqrt().sum(), state.history.detach()


class RolloutBuffer:
    """The rollouts under way. Every rank holds all of them, so that a run goes on with any number of ranks."""

    def __init__(self, order: BatchSampler, steps: int, ranks: Ranks, device: torch.device) -> None:
        self.trajectories: Sequence[Trajectory] = order.samples.trajectories
        self.history, self.seed, self.steps, self.ranks = order.samples.history, order.seed, steps, ranks
        self.device, self.slots = device, dict[int, Any]()
        for each in self.trajectories:
            if len(each.positions) < self.history + steps:
                raise InputError(f"{each.name}: has {len(each.positions)} frames, too few for --unroll_steps {steps}")

    def backward(self, loss: nn.Module, samples_seen: int, count: int) -> Tensor:
        """Take `count` rollouts a stretch further among the ranks, and return this rank's part of the loss."""
        random = np.random.default_rng([self.seed, 2, samples_seen])
        slots = random.choice(POOL * count, count, replace=False).tolist()
        chosen = [self._continued(slot, random) for slot in slots]
        losses = []

        def work(jobs: list[int]) -> Sequence[Tensor]:
            parts, truths = zip(*(self._stretch(chosen[job], job) for job in jobs), strict=True)
            total, ends = loss(Particles.joined(parts), torch.cat(truths, dim=1))
            losses.append(total.float() * self.ranks.size / count)
            losses[0].backward()
            return [end.clone() for end in ends.cpu().split([len(part.history) for part in parts])]

        ends = self.ranks.map_balanced(work, [len(each.history) for each in chosen])
        for slot, each, end in zip(slots, chosen, ends, strict=True):
            self.slots[slot] = each.trajectory, each.frame + self.steps, end
        return losses[0].detach()

    def _continued(self, slot: int, random: np.random.Generator) -> PartialRollout:
        """The slot's rollout. One that has ended gives way to a new one; a slot's first begins at any frame."""
        if slot in self.slots:
            rollout = PartialRollout(*self.slots[slot])
            if rollout.frame + self.steps <= len(self.trajectories[rollout.trajectory].positions):
                return rollout
        which = int(random.integers(len(self.trajectories)))
        positions = self.trajectories[which].positions
        starts = len(positions) - self.steps - self.history + 1
        frame = self.history + int(random.integers(min(starts, self.steps) if slot in self.slots else starts))
        return PartialRollout(which, frame, torch.tensor(positions[frame - self.history : frame]).transpose(0, 1))

    def _stretch(self, rollout: PartialRollout, batch: int) -> tuple[Particles, Tensor]:
        true = self.trajectories[rollout.trajectory]
        scene = np.full(len(true.particle_types), batch)
        start = Particles.of(self.device, rollout.history, true.particle_types, true.material, scene)
        return start, torch.tensor(true.positions[rollout.frame - 1 : rollout.frame + self.steps], device=self.device)
