"""`python -m deeponet export`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deeponet.commands.common import Model
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.results import result_file
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Export:
    """Export"""

    output_file: str = "deeponet.pt"
    """The file to write, for torch.jit.load. It is a program: load only exports that you trust."""
    overwrite: bool = False
    """Replace a file of that name."""


GROUPS = Model, Export


def run(given: dict[str, Any]) -> None:
    with lasting_imports():
        from deeponet.model.checkpoint import load, model_file
        from deeponet.model.export import export_torchscript

    job = build(Export, given)
    path = model_file(build(Model, given).model_path)
    with result_file(Path(job.output_file), job.overwrite, inputs=[path]) as staged:
        export_torchscript(load(path), staged)
    log.info("Exported %s to %s", path, job.output_file)
