"""TorchScript: the simulator's own code, in built-in operators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gns_kan.export.description import RECORD, as_text, describe
from gns_kan.model.simulator import Simulator

MAY_BE_EMPTY = {"material_names": list[str], "gravity": list[float]}
"""TorchScript cannot infer the type of an empty list."""


def write(simulator: Simulator, path: Path) -> None:
    description = describe(simulator, "torchscript")
    for name, value in description.items():
        setattr(simulator, name, torch.jit.Attribute(value, MAY_BE_EMPTY[name]) if name in MAY_BE_EMPTY else value)
    scripted = torch.jit.freeze(torch.jit.script(simulator), preserved_attrs=[*description, "step_on_pairs"])
    with path.open("wb") as file:
        torch.jit.save(scripted, file, {RECORD: as_text(description)})


def read(path: Path, device: torch.device) -> Callable[..., Any]:
    with path.open("rb") as file:
        return torch.jit.load(file, device)
