"""Writing an export, which is kept only if it steps as the simulator does when it is loaded again."""

import copy
import warnings
from importlib import import_module
from pathlib import Path

import torch

from gns_kan.export.trial import trial_scene
from gns_kan.model.simulator import Simulator
from gns_kan.nn import frozen
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path

TRIAL_SIZES = 1, 7, 300, 2000
TOLERANCE = 1e-3
"""Of the accelerations' spread."""


def export(simulator: Simulator, path: Path, kind: str = "torchscript") -> None:
    """`kind` is "torchscript" or "aoti". An AOTInductor package is for the kind of device that `simulator` is on."""
    module, original = import_module(f"gns_kan.export.{kind}"), simulator
    simulator = copy.deepcopy(simulator).eval().requires_grad_(False)
    with warnings.catch_warnings(), atomic_path(path) as partial, torch.no_grad():
        warnings.filterwarnings("ignore", message=".*(torch.jit|LeafSpec).*deprecated")
        with frozen(simulator):
            module.write(simulator, partial)
        reloaded = module.read(partial, original.embedding.weight.device)
        for count in TRIAL_SIZES:
            scene = trial_scene(original, count)
            gap = float((reloaded(*scene) - original(*scene)).abs().max() / original.features.acceleration_std.max())
            if not gap <= TOLERANCE:
                raise InputError(
                    f"{path} is not written: on {count} particles the export is {gap:.2g} of an acceleration "
                    f"from the model, with torch {torch.__version__}"
                )
