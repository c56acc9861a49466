"""All that decides a training run, from the arguments of `Trainer`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from gns_kan.data.dataset import Dataset
from gns_kan.model.hardware import current_hardware
from gns_kan.model.saving import rebuilt
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.keywords import checked_flags, flag_types
from gns_kan.runtime.settings import Hardware, build
from gns_kan.train.checksums import weights_checksum
from gns_kan.train.loss import LossFunction
from gns_kan.train.settings import TRAINING_GROUPS, Recipe, Run, with_preset
from gns_kan.train.stepper import OptimizerFactory


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The settings of a run, and the parts that only Python can supply."""

    architecture: Architecture
    recipe: Recipe
    run: Run
    hardware: Hardware = field(default_factory=Hardware)
    given: Mapping[str, Any] = field(default_factory=dict)
    """The flags that the user chose, which neither the preset nor the data overrides."""
    loss: LossFunction | None = None
    optimizer: OptimizerFactory | None = None
    initial_simulator: Simulator | None = None
    """In place of the file `run.init_from`, which then only describes it."""

    def custom_parts(self) -> dict[str, str]:
        """The names of a custom loss and optimiser, for the run's record."""
        parts = {"loss": self.loss, "optimizer": self.optimizer}
        return {role: getattr(part, "__name__", repr(part)) for role, part in parts.items() if part is not None}


def plan_training(
    data: Dataset | Path | str | None,
    loss: LossFunction | None,
    optimizer: Literal["soap", "adam"] | OptimizerFactory | None,
    flags: Mapping[str, Any],
) -> TrainingPlan:
    """Check the arguments of `Trainer`. `flags` includes its `model_path` and `preset`."""
    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise InputError(
            f"loss must be a function of (prediction, target), such as torch.nn.HuberLoss(); got {loss!r:.80}"
        )
    if isinstance(optimizer, torch.optim.Optimizer):
        raise InputError("optimizer must be a class such as torch.optim.AdamW, or a function that makes the optimiser")
    flags = dict(flags)
    config = flags.pop("config", None)
    if not callable(optimizer):
        flags["optimizer"] = optimizer
    initial_simulator = None
    if isinstance(flags.get("init_from"), nn.Module):
        initial_simulator = rebuilt(flags["init_from"], "init_from")
        flags["init_from"] = f"the given simulator (checksum {weights_checksum(initial_simulator):08x})"
    given = checked_flags("Trainer", flag_types(TRAINING_GROUPS), with_data_flags(data, flags))
    if config is not None:
        given = _over_config(given, config)
    if given.get("mode", "train") != "train":
        raise InputError(f"a Trainer has no mode {given['mode']}; use gns_kan.evaluate, or gns_kan.rollout")

    values = with_preset(given.get("preset", "small"), given)
    return TrainingPlan(
        architecture=build(Architecture, values),
        recipe=build(Recipe, values),
        run=build(Run, values),
        hardware=build(Hardware, vars(current_hardware()) | values),
        given=given,
        loss=loss,
        optimizer=optimizer if callable(optimizer) else None,
        initial_simulator=initial_simulator,
    )


def with_data_flags(data: Dataset | Path | str | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The `flags`, and those that name `data`. Training opens the files again, so it never changes a `Dataset`."""
    if "data_path" in flags:
        raise InputError("data_path is not a keyword here; pass the dataset, or its folder, as the first argument")
    if not isinstance(data, Dataset):
        return {**flags, "data_path": data}
    if type(data) is not Dataset or data.metadata != Dataset(data.path, data.section, data.frame_stride).metadata:
        raise InputError(
            f"{data.path}: training reads the dataset's files, and would not see what was changed in memory; "
            "write the changed data with gns_kan.data.dataset.write_dataset, or pass a flag such as radius"
        )
    if data.frame_stride == 1:
        return {**flags, "data_path": data.path}
    if flags.get("frame_stride") not in (None, data.frame_stride):
        raise InputError(f"frame_stride is {flags['frame_stride']}, and the Dataset's is {data.frame_stride}")
    return {**flags, "data_path": data.path, "frame_stride": data.frame_stride}


def _over_config(given: dict[str, Any], config: Path | str) -> dict[str, Any]:
    """The `given` flags over those of a YAML file. Its preset must agree, as the argument may be a mere default."""
    from gns_kan.runtime.flags import parse_flags

    from_file = parse_flags("gns-kan train", None, TRAINING_GROUPS, [f"--config={config}"])
    if "preset" in from_file and from_file["preset"] != given.get("preset", from_file["preset"]):
        raise InputError(f"{config} has the preset {from_file['preset']}; pass preset={from_file['preset']!r} too")
    return from_file | given
