"""One optimiser step after another."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.data.batches import BatchSampler
from gns_kan.model.grid_graph.simulator import GridGraphSimulator
from gns_kan.model.grid_graph.symmetry import MirrorSymmetry
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import explaining_compile_errors
from gns_kan.optim.soap import SOAP
from gns_kan.runtime.devices import tensor_cores
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.loss import Loss, LossFunction
from gns_kan.train.mirroring import mirror_axes
from gns_kan.train.objectives import Objective, OneStepObjective
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.stages import stage_at
from gns_kan.train.unroll import UnrolledLoss, UnrolledObjective

OptimizerFactory = Callable[..., torch.optim.Optimizer]
"""Called as `factory(parameters, lr=...)`."""

MOST_LATENTS = 2**21
"""With more node latents than this in all blocks and frames of a batch, its activations take over about 1 GB."""


class Stepper:
    """Trains `simulator` on its device, from the start or from a saved `state`.

    `loss` and `optimizer` replace the recipe's. With neither, a one-step update never waits for the GPU.
    """

    def __init__(
        self,
        simulator: Simulator,
        sampler: BatchSampler,
        recipe: Recipe,
        run: Run,
        ranks: Ranks,
        precision: str = "auto",
        state: dict[str, Any] | None = None,
        *,
        loss: LossFunction | None = None,
        optimizer: OptimizerFactory | None = None,
    ) -> None:
        self.simulator = simulator
        self.sampler = sampler
        self.recipe = recipe
        self.run = run
        self.ranks = ranks
        self.parameters = [parameter for parameter in simulator.parameters() if parameter.requires_grad]
        self.precision = precision
        if precision == "auto":
            self.precision = "tf32" if simulator.device.type == "cuda" else "fp32"

        self.optimizer: Any
        self.skips_by_itself = optimizer is None
        if optimizer is not None:
            self.optimizer = optimizer(self.parameters, lr=recipe.lr_init)
        elif recipe.optimizer == "soap":
            self.optimizer = SOAP(
                self.parameters, recipe.lr_init, refresh=recipe.soap_refresh, cuda_graph=run.cuda_graphs
            )
        else:
            self.optimizer = torch.optim.Adam(self.parameters, recipe.lr_init, fused=True)
        # A user's parameter groups keep their rates in proportion, as the schedule rises and falls.
        self.relative_rates = [group["lr"] / recipe.lr_init for group in self.optimizer.param_groups]
        if state:
            self.optimizer.load_state_dict(state["optimizer"])

        self.weight_decay = recipe.weight_decay if simulator.calibration.grains and optimizer is None else 0.0
        self.symmetry = None
        if recipe.mirror and isinstance(simulator, GridGraphSimulator):
            self.symmetry = MirrorSymmetry(simulator, mirror_axes(simulator.calibration))
            self.symmetry.keep_those_that_hold()

        state = state or {}
        samples_seen = state.get("drawn", 0)
        self.on_rollouts = stage_at(recipe, run, state.get("step", 0), state.get("seconds", 0.0)).on_rollouts
        self.objective: Objective
        if self.on_rollouts:
            self.objective = self._unrolled_objective(samples_seen, state.get("pool"))
        else:
            one_step = Loss(
                simulator, self.precision, run.checkpoint_activations, recipe.robust_loss, recipe.field_weight, loss
            )
            self.objective = OneStepObjective(one_step, sampler, recipe, run, ranks, samples_seen)

    def begin_rollouts(self) -> None:
        """End one-step training. The optimiser goes on with what it has learned of the gradients."""
        self.objective.close()
        self.objective = self._unrolled_objective(self.samples_seen, None)
        self.on_rollouts = True

    def _unrolled_objective(self, samples_seen: int, under_way: dict[int, Any] | None) -> UnrolledObjective:
        recipe = self.recipe
        largest = max(trajectory.most_present() for trajectory in self.sampler.samples.trajectories)
        batch_size = max(1, recipe.batch_particles // largest) if recipe.batch_particles else recipe.batch_size
        architecture = self.simulator.architecture
        latents = batch_size * largest * recipe.unroll_steps * architecture.latent_size * architecture.blocks
        # A run that has fitted in memory one frame at a time must not run out of it near its end.
        checkpointed = self.run.checkpoint_activations or (recipe.has_two_stages and latents > MOST_LATENTS)
        loss = UnrolledLoss(self.simulator, recipe, self.precision, checkpointed, self.run.cuda_graphs)
        return UnrolledObjective(loss, self.sampler, batch_size, self.ranks, samples_seen, under_way)

    @property
    def samples_seen(self) -> int:
        return self.objective.samples_seen

    def step(self, learning_rate: float) -> Tensor:
        """Returns this rank's loss and the gradient's norm. The mean over ranks is the loss of the joined batch.

        If the norm is not finite, which all ranks see alike, the weights stay as they are.
        """
        for group, relative_rate in zip(self.optimizer.param_groups, self.relative_rates, strict=True):
            group["lr"] = learning_rate * relative_rate
        for parameter in self.parameters:
            parameter.grad = None
        with tensor_cores(self.precision), explaining_compile_errors():
            loss = self.objective.backward()
        gradients = []
        for parameter in self.parameters:
            if parameter.grad is None:  # a user's updater need not use all that it has
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        if self.on_rollouts:  # gradients through many steps have spikes, which would silence the optimiser for long
            torch._foreach_div_(gradients, norm.clamp(min=1e-20))
        if self.skips_by_itself:
            self.optimizer.found_inf = (~norm.isfinite()).float()  # as torch's gradient scaler tells a fused optimiser
        if self.skips_by_itself or norm.isfinite():
            self.optimizer.step()
        if self.weight_decay:
            kept = 1 - learning_rate * self.weight_decay * norm.isfinite()
            torch._foreach_mul_([parameter.detach() for parameter in self.parameters], kept)
        if self.symmetry:
            self.symmetry.impose()
        return torch.stack([loss, norm])

    def state(self) -> dict[str, Any]:
        """What a later `Stepper` goes on from."""
        return {"drawn": self.samples_seen, "optimizer": self.optimizer.state_dict(), "pool": self.objective.state()}

    def close(self) -> None:
        self.objective.close()
