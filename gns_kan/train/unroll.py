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
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import SolidBoundary
from gns_kan.rollout.loop import Block, blocks
from gns_kan.rollout.steps import checkpointed_step, padded_on_a_gpu
from gns_kan.runtime.devices import autocast
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.transfers import HostCopy, uploaded
from gns_kan.train.grid_penalties import density_errors, false_motion, false_rest, force_errors
from gns_kan.train.loss import field_error
from gns_kan.train.objectives import distributed, gradient_pass
from gns_kan.train.rollout_buffer import PartialRollout, RolloutBuffer
from gns_kan.train.segments import new_segment
from gns_kan.train.settings import Recipe
from gns_kan.train.spread import spread_errors

BUFFERED_BATCHES = 2
"""Batches of rollouts under way. With many more, their errors are those of weights long gone, and training swings."""
FLOOR = 0.05
"""In radii. Under it, a scene's loss is a square again."""

Arrays = dict[str, np.ndarray]
"""Carried fields on their way to the other ranks. Tensors are slow to pickle."""


class UnrolledLoss(nn.Module):
    """About the root mean square distance from the truth in radii, at the end of each step, summed over scenes.

    A distance over a radius counts less than its square. With the root for each scene, a few chaotic ones do not
    drown the rest. The recipe says how much the velocity, the density, the spread and each predicted field add.
    """

    def __init__(
        self,
        simulator: Simulator,
        recipe: Recipe,
        precision: str,
        checkpoint_activations: bool,
        cuda_graphs: bool = True,
    ) -> None:
        super().__init__()
        self.simulator = simulator
        self.recipe = recipe
        self.frames = recipe.unroll_steps * simulator.frames_per_step
        self.precision = precision
        step = checkpointed_step(simulator) if checkpoint_activations else simulator.step
        self.take_step = padded_on_a_gpu(simulator, step, cuda_graphs)

    def forward(self, start: State, truth: Frames, solids: SolidBoundary | None = None) -> tuple[Tensor, State]:
        """`truth` has 1 + `frames` frames, from the start's latest. Also returns the carried fields at the end."""
        simulator = self.simulator
        stepped = []

        def step(state: State, bounds: Tensor) -> Frames:
            stepped.append(self.take_step(state, bounds))
            return stepped[-1]

        segment = new_segment(simulator, start, truth)
        try:
            with autocast(simulator.device, self.precision):
                unrolled = list(
                    blocks(simulator, step, segment.start, self.frames, None, segment.update, segment.exchange, solids)
                )
        except InputError:  # no longer finite: all ranks skip this step
            loss = torch.nan * torch.stack([parameter.sum() for parameter in self.parameters()]).sum()
            end = simulator.step_inputs(start)
        else:
            if scored := segment.scored(unrolled, stepped, truth):
                loss = self._loss(*scored)
            else:  # the ranks still need a gradient of every weight
                loss = 0 * torch.stack([parameter.sum() for parameter in self.parameters()]).sum()
            if solids and "forces" in truth:
                loss = loss + self.recipe.field_weight * force_errors(solids, unrolled, truth)
            end = segment.end(unrolled[-1].state)
        return loss, {field.name: end[field.name].detach() for field in simulator.fields if field.role == "carried"}

    def _loss(self, unrolled: list[Block], stepped: list[Frames], truth: Frames) -> Tensor:
        """`stepped` has all that the network gave in each step."""
        simulator = self.simulator
        end = unrolled[-1].state
        true = truth["positions"]
        moving = (end["particle_types"] != KINEMATIC).to(true)
        squares = self._square_distances(unrolled, truth)
        errors = (2 * (1 + squares).sqrt().mean(dim=0) - 2) * moving
        if self.recipe.spread_weight and simulator.calibration.grains:
            errors = errors + self.recipe.spread_weight * spread_errors(simulator.features, end, true[-1])
        penalties = torch.zeros_like(errors)  # which are not under the root
        if isinstance(simulator, GridGraphSimulator):
            density = density_errors(simulator.features, end, true[-1], simulator.bounds_for(end), moving)
            errors = errors + self.recipe.density_weight * density
            closure = torch.cat([frames["closure"] for frames in stepped])
            penalties = false_rest(simulator.features, closure, true) + false_motion(squares, end["held"])
        if simulator.predicted_fields:
            penalties = penalties + self.recipe.field_weight * self._field_errors(unrolled, truth)

        batch = end.get("batch", torch.zeros_like(end["particle_types"]))
        scenes = (batch == torch.arange(int(batch[-1]) + 1, device=batch.device)[:, None]).to(true)
        means = scenes / (scenes @ moving).clamp(min=1)[:, None]
        return ((means @ errors.to(true) + FLOOR**2).sqrt() + means @ (penalties * moving).to(true)).sum()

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

        def work(jobs: list[int]) -> Sequence[Arrays]:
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
            self.buffer.put_back(slot, rollout, {name: torch.from_numpy(values) for name, values in end.items()})
        return torch.stack(losses).sum()

    def _backward(self, rollouts: Sequence[PartialRollout]) -> tuple[Tensor, list[Arrays]]:
        """Add the gradients of the rollouts' next segments. Returns their loss, and each one's carried fields."""
        starts, truths = zip(*map(self.buffer.segment, rollouts), strict=True)
        device = self.buffer.simulator.device
        truth = {name: torch.cat([frames[name] for frames in truths], dim=1) for name in truths[0]}
        if "forces" in truth:
            truth["force_scales"] = self.buffer.force_scales(rollouts)
        state = uploaded(batched(starts), device)
        total, carried = self.loss(state, uploaded(truth, device), self.buffer.solids(rollouts))
        on_host = HostCopy(carried)  # before the backward pass, which the host then need not wait for
        loss = total.float() * self.ranks.size / self.count
        loss.backward()
        sizes = [len(start["positions"]) for start in starts]
        parts = {name: values.split(sizes) for name, values in on_host.tensors().items()}
        ends = [{name: parts[name][index].numpy().copy() for name in parts} for index in range(len(starts))]
        return loss.detach(), ends

    def state(self) -> dict[int, Any]:
        return {slot: tuple(rollout) for slot, rollout in self.buffer.slots.items()}

    def close(self) -> None:
        pass
