"""Export to TorchScript: the whole step, neighbour search included, in built-in operators."""

import copy
import warnings
from pathlib import Path
from typing import Any

import torch

from gns_kan.model.simulator import Simulator
from gns_kan.nn import frozen
from gns_kan.runtime.files import atomic_path

FORMAT_VERSION = 1


def export_torchscript(simulator: Simulator, path: Path) -> None:
    """Write the file, but only if it steps a few scenes as `simulator` does when it is loaded again."""
    simulator = copy.deepcopy(simulator).cpu().eval()
    source: Any = simulator
    source.format_version, source.radius = FORMAT_VERSION, simulator.features.radius
    described = ["format_version", "dim", "history", "radius", "material_features"]
    with warnings.catch_warnings(), atomic_path(path) as partial, torch.no_grad(), frozen(simulator):
        warnings.filterwarnings("ignore", message=".*torch.jit.*deprecated")
        with partial.open("wb") as file:
            torch.jit.save(torch.jit.freeze(torch.jit.script(simulator), preserved_attrs=described), file)
        with partial.open("rb") as file:
            reloaded = torch.jit.load(file)
        for count in (1, 7, 300):
            scene = _trial_scene(simulator, count)
            scale = float(simulator.features.acceleration_std.max())
            torch.testing.assert_close(reloaded(*scene), simulator(*scene), rtol=0, atol=1e-3 * scale)


def _trial_scene(simulator: Simulator, count: int) -> tuple[torch.Tensor, ...]:
    """A cloud in the lower corner, with some ten neighbours to a particle."""
    features, dim = simulator.features, simulator.dim
    random: dict[str, Any] = {"generator": torch.Generator().manual_seed(count), "dtype": torch.float64}
    start = features.bounds[:, 0] + torch.rand(count, 1, dim, **random) * features.radius * (count / 3) ** (1 / dim)
    positions = start + (torch.randn(count, simulator.history, dim, **random) * features.velocity_std).cumsum(1)
    types = torch.arange(count) % len(simulator.embedding.weight)
    return positions, types, torch.rand(count, simulator.material_features, **random)
