"""TorchScript: the simulator's own code, in built-in operators."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from gns_kan.data.state import Frames, State
from gns_kan.export.description import RECORD, as_text, describe
from gns_kan.model.simulator import Simulator

MAY_BE_EMPTY = {
    "material_names": list[str],
    "gravity": list[float],
    "field_names": list[str],
    "field_widths": list[int],
    "carried_names": list[str],
    "carried_widths": list[int],
}
"""TorchScript cannot infer the type of an empty list."""


def write(simulator: Simulator, path: Path) -> None:
    description = describe(simulator, "torchscript")
    for name, value in description.items():
        setattr(simulator, name, torch.jit.Attribute(value, MAY_BE_EMPTY[name]) if name in MAY_BE_EMPTY else value)
    methods = ["step_on_pairs"] if description["takes_pairs"] else []
    if not _forward_is_enough(simulator):
        methods.append("step")
    scripted = torch.jit.freeze(torch.jit.script(simulator), preserved_attrs=[*description, *methods])
    with path.open("wb") as file:
        torch.jit.save(scripted, file, {RECORD: as_text(description)})


def read(path: Path, simulator: Simulator) -> Callable[[State, Tensor], Frames]:
    """The export of `simulator`, as its `step`."""
    with path.open("rb") as file:
        loaded = torch.jit.load(file, simulator.device)

    def forward(state: State, bounds: Tensor) -> Frames:
        return {"positions": loaded(state["positions"], state["particle_types"], state["material"], bounds)[None]}

    return forward if _forward_is_enough(simulator) else loaded.step


def _forward_is_enough(simulator: Simulator) -> bool:
    """Each method is a further copy of the network's code in the file, so `step` is there only if it adds something."""
    return simulator.steps_on_positions_alone and not simulator.predicted_fields
