"""Settings of a training run, and the presets."""

from dataclasses import dataclass
from typing import Any, Literal

from gns_kan.model.settings import PLAIN_GNS
from gns_kan.runtime.errors import InputError, require_positive


@dataclass(frozen=True, kw_only=True)
class Run:
    """Run"""

    data_path: str | None = None
    """The dataset folder. Without one, `small` trains on generated sand."""
    model_path: str = "models"
    """The folder for checkpoints and TensorBoard events."""
    model_file: str | None = None
    """A checkpoint to go on from, or `latest`."""
    train_state_file: str | None = None
    """The optimiser state to go on from, or `latest`. By default the one saved with model_file."""
    ntraining_steps: int = 100_000
    """The step to stop at."""
    max_minutes: float | None = None
    """Stop after this long instead, or sooner if ntraining_steps is given too."""
    nsave_steps: int = 5000
    """Steps between checkpoints. The last step is always saved."""
    validation_interval: int | None = None
    """Steps between validation rollouts; by default nsave_steps. 0 turns them off."""
    validation_rollouts: int = 4
    """How many trajectories of the valid split are rolled out."""
    seed: int = 0
    """Decides the first weights, the order of samples and the noise."""
    loader_workers: int | None = None
    """Processes that build graphs ahead of each rank. By default none on a CPU, and up to 8 for a GPU."""
    cuda_graphs: bool = True
    """On a GPU, pad small batches and replay their forward and backward pass as a CUDA graph."""
    checkpoint_activations: bool = False
    """Recompute each block in the backward pass: a third more time, for much less memory."""

    def __post_init__(self) -> None:
        require_positive(self, "ntraining_steps", "max_minutes", "nsave_steps", "validation_rollouts")
        for name in ("seed", "validation_interval", "loader_workers"):
            if (getattr(self, name) or 0) < 0:
                raise InputError(f"--{name} must be 0 or more, got {getattr(self, name)}")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Recipe"""

    batch_size: int = 4
    """Samples in each rank's batch."""
    noise_std: float | None = None
    """Of the noise on the last input velocity, in length per frame. By default from the data's acc_std."""
    optimizer: Literal["soap", "adam"] = "soap"
    """SOAP is Adam in the eigenbasis of the gradients' covariance."""
    lr_init: float = 1e-3
    """The highest learning rate."""
    lr_schedule: Literal["fitted", "exponential"] = "fitted"
    """`fitted` warms up, then falls to 0 at the end of the run. `exponential` follows lr_decay."""
    lr_decay: float = 0.1
    """The exponential schedule multiplies the rate by this over each lr_decay_steps. Giving either selects it."""
    lr_decay_steps: int = 5_000_000
    """See lr_decay."""
    favour_impacts: bool = True
    """Draw frames in proportion to their acceleration, not evenly."""
    known_gravity: bool = True
    """Learn only what adds to gravity, where the metadata gives it or free flight shows it."""
    wall_limit: bool = True
    """Keep rollouts within the bounds plus the overshoot seen in training."""

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "lr_init", "lr_decay", "lr_decay_steps")
        if self.noise_std is not None and not 0 <= self.noise_std < float("inf"):
            raise InputError(f"--noise_std must be 0 or more, got {self.noise_std}")


_PAPER = {
    **PLAIN_GNS,
    "ntraining_steps": 2_000_000,
    "batch_size": 2,
    "noise_std": 6.7e-4,
    "optimizer": "adam",
    "lr_init": 1e-4,
    "lr_schedule": "exponential",
    "favour_impacts": False,
    "known_gravity": False,
    "wall_limit": False,
}

PRESETS: dict[str, dict[str, Any]] = {
    "base": {},
    "small": {
        "latent_size": 32,
        "blocks": 4,
        "kan_hidden_dim": 16,
        "mlp_hidden_dim": 64,
        "mlp_hidden_layers": 1,
        "batch_size": 2,
        "lr_init": 3e-3,
        "ntraining_steps": 4000,
        "nsave_steps": 2000,
    },
    "kan-64": {**_PAPER, "use_kan": 1},
    "mlp-128": {**_PAPER, "use_kan": 0, "mlp_hidden_layers": 1},
    "mlp-256": {**_PAPER, "use_kan": 0, "mlp_hidden_layers": 1, "mlp_hidden_dim": 256},
    "mlp-128-128": {**_PAPER, "use_kan": 0},
}


def with_preset(preset: str, given: dict[str, Any]) -> dict[str, Any]:
    """The given settings over the preset's, and over what they imply."""
    implied: dict[str, Any] = {}
    if given.get("max_minutes") is not None:
        implied["ntraining_steps"] = 10**12
    if "lr_decay" in given or "lr_decay_steps" in given:
        implied["lr_schedule"] = "exponential"
    return PRESETS[preset] | implied | given
