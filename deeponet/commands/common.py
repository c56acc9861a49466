"""Settings that several commands have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from gns_kan.runtime.settings import Hardware, build

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, kw_only=True)
class Device:
    """Hardware"""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one."""
    cuda_device_number: int | None = None
    """Which GPU."""
    compile: bool = True
    """Use torch.compile for KAN layers on a GPU. `false` is slower."""


@dataclass(frozen=True, kw_only=True)
class Model:
    """Model"""

    model_path: str = "models/deeponet"
    """The run's folder. To read a model, its file will do too."""


def device_of(given: Mapping[str, Any]) -> "torch.device":
    from gns_kan.nn import use_compiler
    from gns_kan.runtime.devices import select_device

    hardware = build(Hardware, given)
    use_compiler(hardware.compile)
    return select_device(hardware)
