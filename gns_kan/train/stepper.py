"""One optimiser step after another."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.data.batches import BatchSampler
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import explaining_compile_errors
from gns_kan.optim.soap import SOAP
from gns_kan.runtime.devices import tensor_cores
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks
from gns_kan.train.loss import Loss, LossFunction
from gns_kan.train.objectives import Objective, OneStepObjective
from gns_kan.train.settings import Recipe, Run
from gns_kan.train.unroll import UnrolledLoss, UnrolledObjective

OptimizerFactory = Callable[..., torch.optim.Optimizer]
"""Called as `factory(parameters, lr=...)`."""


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
        self.sampler = sampler
        self.parameters = [parameter for parameter in simulator.parameters() if parameter.requires_grad]
        self.precision = precision
        if precision == "auto":
            self.precision = "tf32" if simulator.device.type == "cuda" else "fp32"

        self.optimizer: Any
        self.skips_by_itself = optimizer is None
        if optimizer is not None:
            self.optimizer = optimizer(self.parameters, lr=recipe.lr_init)
        elif recipe.optimizer == "soap":
            self.optimizer = SOAP(self.parameters, recipe.lr_init, refresh=recipe.soap_refresh)
        else:
            self.optimizer = torch.optim.Adam(self.parameters, recipe.lr_init, fused=True)
        # A user's parameter groups keep their rates in proportion, as the schedule rises and falls.
        self.relative_rates = [group["lr"] / recipe.lr_init for group in self.optimizer.param_groups]
        if state:
            self.optimizer.load_state_dict(state["optimizer"])

        samples_seen = state["drawn"] if state else 0
        # Gradients through many steps have spikes, which would silence the optimiser for long.
        self.unit_gradients = recipe.unroll_steps > 0
        self.objective: Objective
        if recipe.unroll_steps:
            if loss is not None:
                raise InputError("loss= compares the accelerations of one step, so it does not go with unroll_steps")
            unrolled = UnrolledLoss(
                simulator, recipe.unroll_steps, self.precision, run.checkpoint_activations, recipe.field_weight
            )
            under_way = state.get("pool") if state else None
            self.objective = UnrolledObjective(unrolled, sampler, recipe.batch_size, ranks, samples_seen, under_way)
        else:
            one_step = Loss(
                simulator, self.precision, run.checkpoint_activations, recipe.robust_loss, recipe.field_weight, loss
            )
            self.objective = OneStepObjective(one_step, sampler, recipe, run, ranks, samples_seen)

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
        if self.unit_gradients:
            torch._foreach_div_(gradients, norm.clamp(min=1e-20))
        if self.skips_by_itself:
            self.optimizer.found_inf = (~norm.isfinite()).float()  # as torch's gradient scaler tells a fused optimiser
        if self.skips_by_itself or norm.isfinite():
            self.optimizer.step()
        return torch.stack([loss, norm])

    def state(self) -> dict[str, Any]:
        """What a later `Stepper` goes on from."""
        return {"drawn": self.samples_seen, "optimizer": self.optimizer.state_dict(), "pool": self.objective.state()}

    def close(self) -> None:
        self.objective.close()
