"""Exporting a model file."""

import logging
from pathlib import Path

from gns_kan.data.dataset import Dataset
from gns_kan.export import writing
from gns_kan.export.settings import Export
from gns_kan.model.loading import load_source
from gns_kan.model.matching import matched_dataset
from gns_kan.model.settings import ModelSource
from gns_kan.runtime.devices import select_device
from gns_kan.runtime.results import result_file
from gns_kan.runtime.settings import Hardware

log = logging.getLogger(__name__)


def write_export(source: ModelSource, export: Export) -> None:
    target = Path(export.output_file or ("simulator.pt2" if export.format == "aoti" else "simulator.pt"))
    simulator, path = load_source(source)
    if source.data_path:
        matched_dataset(Dataset(source.data_path), simulator.calibration)  # refuses data that the model is not for
    with result_file(target, export.overwrite, inputs=[path]) as staged:
        if export.format == "aoti":
            log.info("Compiling: this takes one to three minutes")
        writing.export(simulator.to(select_device(Hardware(device=export.device))), staged, export.format)
    log.info("Exported %s to %s", path, target)
