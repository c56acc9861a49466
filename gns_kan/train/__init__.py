"""Training: the loop, the optimiser and TensorBoard."""

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["training_loss", "training_samples"]
__getattr__ = lazy_attributes(__name__, dict.fromkeys(__all__, f"{__name__}.own_loop"))
