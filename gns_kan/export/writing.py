"""Writing an export, which is kept only if it steps as the simulator does when it is loaded again."""

import copy
import warnings
from importlib import import_module
from pathlib import Path

import torch

from gns_kan.export.description import own_fields
from gns_kan.export.trial import trial_scene
from gns_kan.model.simulator import Simulator
from gns_kan.nn import frozen
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path

TRIAL_SIZES = 1, 7, 300, 2000
TOLERANCE = 1e-3
"""Of the spread of the accelerations, or of a field."""


def export(simulator: Simulator, path: Path | str, kind: str = "torchscript") -> None:
    """`kind` is "torchscript" or "aoti". An AOTInductor package is for the kind of device that `simulator` is on."""
    if kind not in ("torchscript", "aoti"):
        raise InputError(f"the format is {kind!r}, expected torchscript or aoti")
    if simulator.sees_solids:
        raise InputError(f"{path} is not written: this model sees solids on grids of distances, which no export holds")
    file_format = import_module(f"gns_kan.export.{kind}")
    simulator = copy.deepcopy(simulator).eval().requires_grad_(False)  # in training, a step may give more
    exported = copy.deepcopy(simulator)
    with warnings.catch_warnings(), atomic_path(Path(path)) as partial, torch.no_grad():
        warnings.filterwarnings("ignore", message=".*(torch.jit|LeafSpec).*deprecated")
        with frozen(exported):
            file_format.write(exported, partial)
        reloaded = file_format.read(partial, simulator)
        carried = [field.name for field in own_fields(simulator)]
        for count in TRIAL_SIZES:
            scene = trial_scene(simulator, count)
            actual = reloaded(*scene)
            for name, expected in simulator.step(*scene).items():
                frames = slice(-1 if name in carried else 0, None)
                gap = float((actual[name][frames] - expected[frames]).abs().max()) / _spread(simulator, name)
                if not gap <= TOLERANCE:
                    unit = "an acceleration" if name == "positions" else f"the spread of {name}"
                    raise InputError(
                        f"{path} is not written: on {count} particles the export is {gap:.2g} of {unit} "
                        f"from the model, with torch {torch.__version__}"
                    )


def _spread(simulator: Simulator, name: str) -> float:
    if name == "positions":
        return float(simulator.features.acceleration_std.max()) * simulator.frames_per_step**2
    [field] = [field for field in simulator.fields if field.name == name]
    return max(field.std, default=0.0) or 1.0
