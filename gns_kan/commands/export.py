"""`gns-kan export`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import refuse_existing
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Export:
    """Export"""

    output_file: str = "simulator.pt"
    """The file to write. It is a program: load only exports that you trust."""
    format: Literal["torchscript"] = "torchscript"
    """Loads with torch::jit::load."""
    overwrite: bool = False
    """Replace a file of that name."""


GROUPS = ModelSource, Export


def run(given: dict[str, Any]) -> None:
    from gns_kan.export.torchscript import export_torchscript
    from gns_kan.model.loading import load_source

    export = build(Export, given)
    target = Path(export.output_file)
    refuse_existing([target], export.overwrite)
    simulator, path = load_source(build(ModelSource, given))
    if target.exists() and target.samefile(path):
        raise InputError(f"{target} is the checkpoint itself; choose another --output_file")
    export_torchscript(simulator, target)
    log.info("Exported %s to %s", path, target)
