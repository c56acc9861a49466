"""Saving a simulator that a user may have changed, after checking that its file would rebuild it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from gns_kan.model import checkpoint
from gns_kan.model.networks import build_simulator
from gns_kan.model.simulator import Simulator
from gns_kan.nn import KANLinear
from gns_kan.runtime.archives import with_weights
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import lock_folder

LOCK_PATIENCE = 600.0
"""Seconds for which a rank waits while others write the same file."""


def save(simulator: nn.Module, path: Path | str) -> None:
    """Write a checkpoint that `load` and every command open. A file of that name is replaced, atomically.

    The simulator may be wrapped by DistributedDataParallel or `torch.compile`. Its weights may have been changed, and
    its KAN layers refined. One that `load` could not rebuild is refused. Any or all ranks may call this.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder; save takes the name of a file")
    copy = rebuilt(simulator, f"cannot save {path}")
    with lock_folder(path.parent, LOCK_PATIENCE, path.name, flag="file"):
        checkpoint.save(copy, path)


def unwrapped(module: nn.Module, context: str) -> Simulator:
    """The simulator within any wrappers. `context` begins the message if there is none."""
    inner = _without_wrappers(module)
    if not isinstance(inner, Simulator):
        raise InputError(f"{context}: expected a gns_kan.Simulator, got a {type(inner).__name__}")
    return inner


def rebuilt(module: nn.Module, context: str) -> Simulator:
    """A copy of the simulator on the CPU, as its checkpoint would give it. `context` begins any message."""
    simulator = unwrapped(module, context)
    parts = dict(_named_parts(simulator))
    architecture = simulator.architecture
    grid_sizes = {part.grid_size for part in parts.values() if isinstance(part, KANLinear)}
    if architecture.use_kan and len(grid_sizes) == 1:
        architecture = replace(architecture, grid_size=grid_sizes.pop())
    with torch.random.fork_rng(devices=[]):
        copy = build_simulator(architecture, simulator.calibration)
    copied_parts = dict(copy.named_modules(remove_duplicate=False))

    def refuse(name: str, difference: str) -> InputError:
        return InputError(
            f"{context}: {name or 'the simulator'} {difference}. A checkpoint holds weights and settings, and no code; "
            "for a network of your own, see gns_kan.register_updater"
        )

    for name in parts | copied_parts:
        if difference := _structural_difference(parts.get(name), copied_parts.get(name)):
            raise refuse(name, difference)
    weights = {name.replace("_orig_mod.", ""): tensor for name, tensor in simulator.state_dict().items()}
    with_weights(copy, weights, context)
    for name, part in parts.items():
        if changed := _changed_setting(part, copied_parts[name]):
            raise refuse(name, f"has another {changed} than its settings give")
    return copy


def _without_wrappers(module: nn.Module) -> nn.Module:
    if isinstance(module, DistributedDataParallel | DataParallel):
        return _without_wrappers(module.module)
    if hasattr(module, "_orig_mod"):  # from torch.compile
        return _without_wrappers(module.get_submodule("_orig_mod"))
    return module


def _named_parts(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    """As `named_modules`, but through the wrappers of `torch.compile`, and with a shared part under each name."""
    module = _without_wrappers(module)
    yield name, module
    for child_name, child in module._modules.items():
        if child is not None:
            yield from _named_parts(child, f"{name}.{child_name}".lstrip("."))


def _structural_difference(part: nn.Module | None, expected: nn.Module | None) -> str | None:
    """How a part differs in its class or in its tensors' shapes from the one that loading would build."""
    if part is None:
        return "was removed"
    if expected is None:
        return f"was added, as a {type(part).__name__}"
    if type(part) is not type(expected) or part.extra_repr() != expected.extra_repr():
        return f"is a {_description(part)}, and loading would build a {_description(expected)}"
    shapes = {name: list(tensor.shape) for name, tensor in _own_tensors(part).items()}
    expected_shapes = {name: list(tensor.shape) for name, tensor in _own_tensors(expected).items()}
    if shapes != expected_shapes:
        return f"has the tensors {shapes}, and loading would build {expected_shapes}"
    return "has a forward method of its own" if "forward" in vars(part) else None


def _changed_setting(part: nn.Module, expected: nn.Module) -> str | None:
    """The name of a buffer or a number that a checkpoint does not hold, and that loading would not give back."""
    for name, buffer in expected.named_buffers(recurse=False):
        own = part.get_buffer(name).cpu()
        if not torch.allclose(own.double(), buffer.to(own.dtype).double(), rtol=1e-5, atol=0, equal_nan=True):
            return name
    if type(part).__module__.startswith("gns_kan."):  # a user's updater may count or cache in its attributes
        for name, value in vars(expected).items():
            is_number = isinstance(value, int | float) and name != "training"
            if is_number and not math.isclose(getattr(part, name), value, rel_tol=1e-5):
                return name
    return None


def _own_tensors(part: nn.Module) -> dict[str, Tensor]:
    return dict(part.named_parameters(recurse=False)) | dict(part.named_buffers(recurse=False))


def _description(part: nn.Module) -> str:
    return f"{type(part).__name__}({part.extra_repr()})".removesuffix("()")
