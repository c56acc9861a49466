"""`gns-kan export`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.results import result_file
from gns_kan.runtime.settings import Hardware, build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Export:
    """Export"""

    output_file: str | None = None
    """The file to write; simulator.pt or simulator.pt2. It is a program: load only exports that you trust."""
    format: Literal["torchscript", "aoti"] = "torchscript"
    """TorchScript loads on any device. AOTInductor is faster, and needs a C++ compiler and some minutes here."""
    device: Literal["cpu", "cuda"] = "cpu"
    """What an aoti package is compiled for."""
    overwrite: bool = False
    """Replace a file of that name."""


GROUPS = ModelSource, Export


def run(given: dict[str, Any]) -> None:
    from gns_kan.data.dataset import Dataset
    from gns_kan.export import writing
    from gns_kan.model.loading import load_source
    from gns_kan.model.matching import matched_dataset
    from gns_kan.runtime.devices import select_device

    export = build(Export, given)
    target = Path(export.output_file or ("simulator.pt2" if export.format == "aoti" else "simulator.pt"))
    simulator, path = load_source(build(ModelSource, given))
    if data_path := given.get("data_path"):
        matched_dataset(Dataset(data_path), simulator.calibration)  # refuses data that the model is not for
    with result_file(target, export.overwrite, inputs=[path]) as staged:
        if export.format == "aoti":
            log.info("Compiling: this takes one to three minutes")
        writing.export(simulator.to(select_device(Hardware(device=export.device))), staged, export.format)
    log.info("Exported %s to %s", path, target)
