"""Hooks into a training run."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gns_kan.runtime.errors import InputError

if TYPE_CHECKING:
    from gns_kan.train.trainer import Trainer


class Callback:
    """Override any of these methods, and pass an instance in the `callbacks` of a `Trainer`.

    They run on every rank, with the same arguments. Write files and print only where `trainer.is_leader`.
    `trainer.simulator` has the weights after `step`, and `trainer.stop()` ends the run there.
    """

    def on_step(self, trainer: "Trainer", step: int, loss: float) -> None:
        """After each optimiser step, counted from 1. `loss` is that of the step's batch, over all ranks."""

    def on_validation(self, trainer: "Trainer", step: int, rollout_mse: float) -> None:
        """After each validation, with the mean error of its rollouts."""

    def on_checkpoint(self, trainer: "Trainer", step: int, path: Path) -> None:
        """After rank 0 has written the model file `path` and its training state."""


class CallbackList:
    """Calls a trainer's callbacks in their order."""

    def __init__(self, trainer: "Trainer", callbacks: Callback | Iterable[Callback]) -> None:
        self.trainer = trainer
        self.callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        self.stop_requested = False
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise InputError(f"callbacks must be instances of subclasses of gns_kan.Callback, got {callback!r:.80}")

    @property
    def need_each_loss(self) -> bool:
        """Whether any overrides `on_step`. Reading the loss at each step waits for the GPU."""
        return any(getattr(callback.on_step, "__func__", None) is not Callback.on_step for callback in self.callbacks)

    def on_step(self, step: int, loss: float) -> None:
        for callback in self.callbacks:
            callback.on_step(self.trainer, step, loss)

    def on_validation(self, step: int, rollout_mse: float) -> None:
        for callback in self.callbacks:
            callback.on_validation(self.trainer, step, rollout_mse)

    def on_checkpoint(self, step: int, path: Path) -> None:
        for callback in self.callbacks:
            callback.on_checkpoint(self.trainer, step, path)
