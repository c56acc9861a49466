"""Settings that several commands have."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import refuse_existing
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


@dataclass(frozen=True, kw_only=True)
class Model:
    """Model"""

    model_path: str = "models/deeponet"
    """The run's folder. To read a model, its file will do too."""


def device_of(given: Mapping[str, Any]) -> "torch.device":
    from gns_kan.runtime.devices import select_device

    return select_device(build(Hardware, given))


def refuse_output(target: Path, overwrite: bool, *sources: str | Path | None) -> None:
    """An existing file is replaced only on request, and never if it is being read."""
    refuse_existing([target], overwrite)
    if target.exists() and any(source and target.samefile(source) for source in sources):
        raise InputError(f"{target} is one of the command's inputs; choose another --output_file")
