"""The loss of a batch of samples, one frame on."""

from collections.abc import Callable

from torch import Tensor, nn
from torch_geometric.data import Data

from gns_kan.data.state import State
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.devices import autocast
from gns_kan.runtime.errors import InputError
from gns_kan.train.settings import Recipe

KNEE = 0.3
"""The normalised error at which the robust loss turns from a square into a length."""
FIELD_KNEE = 0.1
"""The same for a predicted field, in its standard deviations."""

LossFunction = Callable[[Tensor, Tensor], Tensor]
"""From the predicted and the true normalised accelerations [moving particles, dim] to their mean loss."""


def loss_inputs(batch: Data) -> State:
    """The tensors of a sample or a batch, by name. By default, `loss_weight` makes a mean over moving particles."""
    inputs = {name: value for name, value in batch.items() if isinstance(value, Tensor) and name != "ptr"}
    if "loss_weight" not in inputs:
        inputs["loss_weight"] = 1 / with_loss(inputs).sum().clamp(min=1)
    return inputs


def with_loss(batch: State) -> Tensor:
    """[particles]: the moving ones; where particles come and go, those of them that have a target."""
    moving = batch["particle_types"] != KINEMATIC
    return moving & batch["has_target"] if "has_target" in batch else moving


def field_error(simulator: Simulator, name: str, standard: Tensor, truth: Tensor, robust: bool) -> Tensor:
    """[particles]: the error of a standardised predicted field, given the truth in its own unit.

    It is the mean square over the field's components; or if `robust`, about the root of that. Impacts are a hundred
    times the pressure of a body at rest, which a square would therefore hardly learn.
    """
    square = (standard - simulator.features.standard_field(name, truth)).square().mean(dim=1)
    return _about_root(square, FIELD_KNEE) if robust else square


def _about_root(square: Tensor, knee: float) -> Tensor:
    return (square + knee**2).sqrt() - knee


class Loss(nn.Module):
    """The error of the normalised acceleration, summed over the moving particles, times the batch's `loss_weight`.

    It is the squared length of the error; or if `robust`, about its length, so that no impact drowns the rest;
    or else what `function` gives. Each predicted field adds its `field_error`, times `field_weight`.
    """

    def __init__(
        self,
        simulator: Simulator,
        precision: str = "fp32",
        checkpoint_activations: bool = False,
        robust: bool = False,
        field_weight: float = Recipe.field_weight,
        function: LossFunction | None = None,
    ) -> None:
        super().__init__()
        self.simulator = simulator
        self.precision = precision
        self.checkpoint_activations = checkpoint_activations
        self.robust = robust
        self.field_weight = field_weight
        self.function = function

    def forward(self, batch: State) -> Tensor:
        simulator = self.simulator
        batch = {name: tensor.to(simulator.device, non_blocking=True) for name, tensor in batch.items()}
        with autocast(simulator.device, self.precision):
            outputs = simulator.training_outputs(batch, simulator.bounds_for(batch), self.checkpoint_activations)
        moving = with_loss(batch)
        target = simulator.features.normalise(batch["acceleration"])
        total = self._acceleration_loss(outputs["acceleration"], target, moving)
        for field in simulator.predicted_fields:
            error = field_error(simulator, field.name, outputs[field.name], batch[field.name], self.robust)
            total = total + self.field_weight * (error * moving).sum()
        return total * batch["loss_weight"]

    def _acceleration_loss(self, prediction: Tensor, target: Tensor, moving: Tensor) -> Tensor:
        """Summed over the moving particles."""
        if self.function is not None and moving.any():
            mean = self.function(prediction[moving], target[moving].to(prediction))
            if not isinstance(mean, Tensor) or mean.dim() != 0 or not mean.requires_grad:
                found = f"shape {list(mean.shape)}" if isinstance(mean, Tensor) else type(mean).__name__
                raise InputError(
                    f"loss(prediction, target) must return one mean, as a tensor with gradients; got {found}"
                )
            return mean * moving.sum()
        error = (prediction - target).square().sum(dim=1)
        if self.robust:
            error = _about_root(error, KNEE)
        return (error * moving).sum()
