"""Training on the model's own rollouts, a segment at a time, with gradients through each segment.

One-step training cannot see a slight bias, such as a drag, that adds up over a rollout. Here it is the error.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gns_kan.data.batches import BatchSampler
from gns_kan.data.state import Frames, State, batched
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.graph.radius import nearest_image
from gns_kan.model.grid_graph.features import GridFeatures
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.loop import Block, blocks, following_path
from gns_kan.rollout.steps import checkpointed_step
from gns_kan.runtime.devices import autocast
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.density import density_errors
from gns_kan.train.loss import field_error
from gns_kan.train.objectives import distributed, gradient_pass
from gns_kan.train.rollout_buffer import PartialRollout, RolloutBuffer
from gns_kan.train.settings import Recipe

BUFFERED_BATCHES = 2
"""Batches of rollouts under way. With many more, their errors are those of weights long gone, and training swings."""
FLOOR = 0.05
"""In radii. Under it, a scene's loss is a square again."""
OPENING = 0.2
"""The weight of a gate that is closed where the truth moves. With more, marginal slopes creep."""
CLOSING = 0.5
"""The weight of motion where all must rest. It goes with the length, so that the slowest creep is stopped too."""
REST_FLOOR = 1e-5
"""In radii. Under it, that length is a square again."""
CREEP = 0.05
"""In radii a step. A slower motion may be taken for rest."""


class UnrolledLoss(nn.Module):
    """About the root mean square distance from the truth in radii, at the end of each step, summed over scenes.

    A distance over a radius counts less than its square. With the root for each scene, a few chaotic ones do not
    drown the rest. The recipe says how much the velocity, the density and each predicted field add.
    """

    def __init__(self, simulator: Simulator, recipe: Recipe, precision: str, checkpoint_activations: bool) -> None:
        super().__init__()
        self.simulator = simulator
        self.recipe = recipe
        self.frames = recipe.unroll_steps * simulator.frames_per_step
        self.precision = precision
        self.checkpoint_activations = checkpoint_activations

    def forward(self, start: State, truth: Frames) -> tuple[Tensor, State]:
        """`truth` has 1 + `frames` frames, from the start's latest. Also returns the carried fields at the end."""
        simulator = self.simulator
        moving = start["particle_types"] != KINEMATIC
        batch = start.get("batch", torch.zeros_like(start["particle_types"]))
        take_step = checkpointed_step(simulator) if self.checkpoint_activations else simulator.step
        stepped = []

        def step(state: State, bounds: Tensor) -> Frames:
            stepped.append(take_step(state, bounds))
            return stepped[-1]

        path = following_path(truth["positions"][1:]) if KINEMATIC in simulator.calibration.particle_types else None
        end = start
        try:
            with autocast(simulator.device, self.precision):
                unrolled = list(blocks(simulator, step, start, self.frames, None, path))
        except InputError:  # no longer finite: all ranks skip this step
            loss = torch.nan * torch.stack([parameter.sum() for parameter in self.parameters()]).sum()
        else:
            end = unrolled[-1].state
            scenes = (batch == torch.arange(int(batch[-1]) + 1, device=batch.device)[:, None]).to(truth["positions"])
            means = scenes / (scenes @ moving.to(scenes)).clamp(min=1)[:, None]
            squares = self._square_distances(unrolled, truth)
            errors = (2 * (1 + squares).sqrt().mean(dim=0) - 2) * moving
            if isinstance(simulator.features, GridFeatures):
                last = truth["positions"][-1]
                density = density_errors(simulator.features, end, last, simulator.bounds_for(end), moving.float())
                errors = errors + self.recipe.density_weight * density
            loss = (means @ errors.to(means) + FLOOR**2).sqrt().sum()
            if "closure" in stepped[0]:
                gate_errors = OPENING * self._false_rest(stepped, truth)
                if "held" in start:
                    gate_errors = gate_errors + CLOSING * (squares + REST_FLOOR**2).sqrt().mean(dim=0) * start["held"]
                loss = loss + (means @ (gate_errors * moving).to(means)).sum()
            if simulator.predicted_fields:
                errors = self._field_errors(unrolled, truth) * moving
                loss = loss + self.recipe.field_weight * (means @ errors.to(means)).sum()
        inputs = simulator.step_inputs(end)
        return loss, {field.name: inputs[field.name].detach() for field in simulator.fields if field.role == "carried"}

    def _square_distances(self, unrolled: list[Block], truth: Frames) -> Tensor:
        """[steps, particles], in square radii, with the error of the velocity."""
        features = self.simulator.features
        box = features.box(self.simulator.bounds_for(unrolled[-1].state))
        # These are [steps, the last two frames, dim, particles].
        predicted = torch.stack([block.state["positions"][:, -2:].permute(1, 2, 0) for block in unrolled])
        stride = self.simulator.frames_per_step
        true = truth["positions"][stride - 1 :].unfold(0, 2, stride).permute(0, 3, 2, 1).contiguous()
        errors = nearest_image(predicted - true, None if box is None else box[:, None]) / features.radius
        before, last = errors.unbind(1)
        return (last.square() + (self.recipe.look_ahead * self.frames * (last - before)).square()).sum(dim=1)

    def _false_rest(self, stepped: list[Frames], truth: Frames) -> Tensor:
        """[particles]: how far each gate is past closing, times the true speed that it would stop."""
        features = self.simulator.features
        stride = self.simulator.frames_per_step
        true = truth["positions"]
        ends = true[stride::stride]
        moves = torch.stack([ends - true[:-1:stride], ends - true[stride - 1 :: stride]])
        moves = nearest_image(moves, features.box(features.bounds.to(true)))
        speeds = (moves.square() @ moves.new_ones(moves.shape[-1])).sqrt() / features.radius
        speeds[1] *= stride
        closure = torch.cat([frames["closure"] for frames in stepped]).permute(2, 0, 1)
        return (closure * (speeds - CREEP).clamp(0, 1)).mean(dim=(0, 1))

    def _field_errors(self, unrolled: list[Block], truth: Frames) -> Tensor:
        """[particles]: the mean over the frames, summed over the fields."""
        errors = []
        for name in (field.name for field in self.simulator.predicted_fields):
            predicted = torch.cat([block.frames[name] for block in unrolled]).flatten(0, 1)
            standard = self.simulator.features.standard_field(name, predicted)
            errors.append(field_error(self.simulator, name, standard, truth[name][1:].flatten(0, 1), robust=True))
        return torch.stack(errors).sum(dim=0).view(self.frames, -1).mean(dim=0)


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
    ) -> None:
        self.loss = distributed(loss, loss.simulator, ranks)
        self.buffer = RolloutBuffer(loss.simulator, sampler, loss.recipe, under_way or {})
        self.passes = loss.recipe.accumulate
        self.count = batch_size * self.passes * ranks.size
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
        device = self.buffer.simulator.device
        truth = {name: torch.cat([frames[name] for frames in truths], dim=1).to(device) for name in truths[0]}
        total, carried = self.loss({name: values.to(device) for name, values in batched(starts).items()}, truth)
        loss = total.float() * self.ranks.size / self.count
        loss.backward()
        sizes = [len(start["positions"]) for start in starts]
        parts = {name: values.cpu().split(sizes) for name, values in carried.items()}
        return loss.detach(), [{name: parts[name][index].clone() for name in parts} for index in range(len(starts))]

    def state(self) -> dict[int, Any]:
        return {slot: tuple(rollout) for slot, rollout in self.buffer.slots.items()}

    def close(self) -> None:
        pass
