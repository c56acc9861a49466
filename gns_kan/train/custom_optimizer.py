"""Checks on an optimiser that a user's function makes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gns_kan.runtime.errors import InputError
from gns_kan.train.start import different_run
from gns_kan.train.stepper import OptimizerFactory


def checked_factory(factory: OptimizerFactory, state: Mapping[str, Any] | None, model_file: Path) -> OptimizerFactory:
    """`factory`, but refusing an optimiser that cannot go on from `state`, which was saved with `model_file`."""

    def make(parameters: list[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        optimizer = factory(parameters, lr=lr)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(f"optimizer(parameters, lr=...) must return a torch optimiser, got {optimizer!r:.80}")
        if state is None:
            return optimizer
        if state["optimizer_class"] != type(optimizer).__name__:
            raise different_run(model_file, f"optimizer was {state['optimizer_class']}, is {type(optimizer).__name__}")
        saved_sizes = [len(group["params"]) for group in state["optimizer"]["param_groups"]]
        sizes = [len(group["params"]) for group in optimizer.param_groups]
        if sizes != saved_sizes:
            raise different_run(model_file, f"the optimizer's groups had {saved_sizes} parameters, and have {sizes}")
        return optimizer

    return make
