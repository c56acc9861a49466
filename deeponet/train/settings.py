"""How a DeepONet is trained, and the presets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from deeponet.model.settings import Architecture
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive

Preset = Literal["mlp", "kan", "mlp-shallow", "kan-shallow", "mlp-deep", "kan-deep"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Recipe"""

    ntraining_steps: int = 10_000
    """Optimiser steps in all."""
    max_minutes: float | None = None
    """End the steps after this long, counted over all resumed starts. A fitted schedule shrinks to fit."""
    batch_size: int = 128
    """Samples in a step."""
    batch_points: int = 1024
    """A trunk that is a network sees at most this many points in a step, drawn at random."""
    loss: Literal["relative", "mse"] = "relative"
    """`relative` is the mean over samples of the relative L2 error."""
    optimizer: Literal["soap", "adam"] = "soap"
    """SOAP is Adam in the eigenbasis of the gradients' covariance."""
    lr_init: float = 6e-3
    """The highest learning rate."""
    lr_schedule: Literal["fitted", "exponential"] = "fitted"
    """`fitted` warms up, then falls in a line to 0 at the end of the run."""
    lr_decay: float = 1.0
    """The exponential schedule falls by this factor every `lr_decay_steps`. Giving it selects that schedule."""
    lr_decay_steps: int = 200_000
    """See `lr_decay`."""
    validation_interval: int = 200
    """Steps between validations. The model that is kept is the best on them."""
    seed: int = 0
    """Decides the first weights and the batches."""

    def __post_init__(self) -> None:
        require_positive(self, "ntraining_steps", "max_minutes", "batch_size", "batch_points", "validation_interval")
        require_positive(self, "lr_init", "lr_decay", "lr_decay_steps")
        require_at_least_zero(self, "seed")


_OURS: dict[str, dict[str, Any]] = {"mlp": {}, "kan": {"network": "kan", "lr_init": 1e-2}}
_PAPER = {
    "modes": 100,
    "trunk": "network",
    "linear": False,
    "components": 0,
    "combine": "sum",
    "loss": "mse",
    "optimizer": "adam",
    "lr_init": 1e-4,
    "lr_schedule": "exponential",
}
_PAPER_NETWORKS: dict[str, dict[str, Any]] = {
    "mlp-shallow": {"network": "mlp", "hidden": [1000]},
    "kan-shallow": {"network": "kan", "hidden": [0], "trunk_grid_size": 20},
    "mlp-deep": {"network": "mlp", "hidden": [256] * 4},
    "kan-deep": {"network": "kan", "hidden": [100] * 4},
}
_PAPER_PROBLEMS: dict[str, dict[str, Any]] = {
    "burgers": {"ntraining_steps": 25_000, "batch_size": 100, "normalise": False},
    "darcy1d": {"ntraining_steps": 100_000, "batch_size": 32, "normalise": False},  # 4,000 epochs of 800 samples
    "darcy2d": {"ntraining_steps": 40_000, "batch_size": 128},
    "elastic": {"ntraining_steps": 50_000, "batch_size": 64},
}
_PAPER_CELLS: dict[tuple[str, str], dict[str, Any]] = {
    ("burgers", "mlp-deep"): {"hidden": [128] * 7, "ntraining_steps": 200_000, "lr_decay": 0.1},
    ("burgers", "kan-deep"): {"ntraining_steps": 200_000},
    ("darcy1d", "mlp-shallow"): {"lr_init": 1e-5},
    ("darcy1d", "kan-deep"): {"trunk_grid_size": 20},
}


def with_preset(problem: str, preset: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, over those of the preset."""
    if given.get("lr_decay", 1) != 1:
        if given.get("lr_schedule") == "fitted":
            raise InputError(
                f"--lr_decay {given['lr_decay']} needs --lr_schedule exponential, not fitted; leave out one of the two"
            )
        given = {**given, "lr_schedule": "exponential"}
    if preset in _OURS:
        return {**_OURS[preset], **given}
    special = _PAPER_PROBLEMS.get(problem, {}) | _PAPER_CELLS.get((problem, preset), {})
    return {**_PAPER, **_PAPER_NETWORKS[preset], **special, **given}


def ineffective_settings(architecture: Architecture, recipe: Recipe, inputs: int) -> dict[str, str]:
    """The settings that have no effect in a run with so many `inputs`, each with the flags that it would need."""
    pod = architecture.trunk == "pod"
    kan = architecture.network == "kan"
    exponential = recipe.lr_schedule == "exponential"
    needs = {
        "centres": (pod, "--trunk pod"),
        "linear": (pod or not architecture.linear, "--trunk pod"),
        "batch_points": (not pod, "--trunk network"),
        "grid_size": (kan, "--network kan"),
        "trunk_grid_size": (kan and not pod, "--network kan and --trunk network"),
        "combine": (inputs > 1, "several --inputs"),
        "product_width": (inputs > 1 and architecture.combine == "product", "several --inputs and --combine product"),
        "lr_decay": (exponential, "--lr_schedule exponential"),
        "lr_decay_steps": (exponential and recipe.lr_decay != 1, "--lr_decay"),
    }
    return {name: need for name, (met, need) in needs.items() if not met}
