"""Export to TorchScript, in built-in operators only."""

import copy
import warnings
from pathlib import Path
from typing import Any

import torch

from deeponet.model.network import DeepONet
from deeponet.model.parts import Encoder
from gns_kan.nn import frozen
from gns_kan.runtime.files import atomic_path

FORMAT_VERSION = 1
TRIAL_SIZES = (1, 1), (7, 300)
"""The numbers of samples and of points at which an export is compared with its model."""


def export_torchscript(model: DeepONet, path: Path) -> None:
    """Write the file, but only if it predicts as `model` does when it is loaded again."""
    source: Any = copy.deepcopy(model).cpu().eval()
    source.format_version = FORMAT_VERSION
    source.warns = True
    described = ["format_version", "inputs", "sensors", "fields", "dim", "coordinates", "warns"]
    with warnings.catch_warnings(), atomic_path(path) as partial, torch.no_grad(), frozen(source):
        warnings.filterwarnings("ignore", message=".*torch.jit.*deprecated")
        with partial.open("wb") as file:
            torch.jit.save(torch.jit.freeze(torch.jit.script(source), preserved_attrs=described), file)
        with partial.open("rb") as file:
            reloaded = torch.jit.load(file)
        # The trial's random inputs are unlike those of training. Neither of these two copies is used again.
        source.warns = False
        reloaded.warns = False
        _compare(reloaded, source)


def _compare(export: torch.jit.ScriptModule, model: DeepONet) -> None:
    """Raise an `AssertionError` if the two differ on random inputs and points."""
    generator = torch.Generator().manual_seed(0)
    for samples, count in TRIAL_SIZES:
        inputs = []
        for encoder in model.encoders:
            assert isinstance(encoder, Encoder)
            noise = torch.randn(samples, encoder.sensors, generator=generator, dtype=torch.float64)
            inputs.append(encoder.mean + noise * encoder.reach / (2 * encoder.sensors**0.5))
        shares = torch.rand(count, model.dim, generator=generator, dtype=torch.float64)
        points = torch.lerp(model.bounds[0], model.bounds[1], shares)
        got = (export(inputs, points) - model.field_shift) / model.field_scale
        wanted = (model(inputs, points) - model.field_shift) / model.field_scale
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4 * max(1, float(wanted.abs().max())))
