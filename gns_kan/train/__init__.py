"""Training: the trainer and its loop, the losses, validation, checkpoints and TensorBoard."""

from typing import TYPE_CHECKING

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["training_loss", "training_samples"]

if TYPE_CHECKING:
    from gns_kan.train.own_loop import training_loss, training_samples
else:
    __getattr__, __dir__ = lazy_attributes(__name__, dict.fromkeys(__all__, "gns_kan.train.own_loop"))
