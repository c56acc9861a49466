"""Export to TorchScript, in built-in operators only."""

import copy
import warnings
from pathlib import Path
from typing import Any

import torch

from deeponet.model.network import DeepONet
from gns_kan.nn import frozen
from gns_kan.runtime.files import atomic_path

FORMAT_VERSION = 1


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
        source.warns = reloaded.warns = False  # random inputs are unlike those of training
        random: dict[str, Any] = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}
        for samples, count in ((1, 1), (7, 300)):
            inputs = [
                each.mean + torch.randn(samples, each.sensors, **random) * each.reach / (2 * each.sensors**0.5)
                for each in source.encoders
            ]
            points = torch.lerp(source.bounds[0], source.bounds[1], torch.rand(count, source.dim, **random))
            got, wanted = (
                (each(inputs, points) - source.field_shift) / source.field_scale for each in (reloaded, source)
            )
            torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4 * max(1, float(wanted.abs().max())))
