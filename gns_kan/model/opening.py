"""Opening a trained model on its device, among the job's ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gns_kan.data.dataset import Dataset
from gns_kan.model.hardware import using_hardware
from gns_kan.model.loading import load_source
from gns_kan.model.matching import matched_dataset
from gns_kan.model.settings import ModelSource
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.devices import autocast, tensor_cores
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks, join_ranks
from gns_kan.runtime.settings import Hardware


class OpenModel(NamedTuple):
    simulator: Simulator
    """On its device."""
    path: Path
    ranks: Ranks


@contextmanager
def open_model(source: ModelSource, hardware: Hardware, dataset: Dataset | None = None) -> Iterator[OpenModel]:
    """The block runs with the chosen kernels and precision. A bare state dict takes its statistics from `dataset`."""
    with using_hardware(hardware) as device:
        simulator, path = load_source(source, dataset)
        simulator.neighbour_search = hardware.neighbour_search
        with join_ranks(device) as ranks, tensor_cores(hardware.precision), autocast(device, hardware.precision):
            yield OpenModel(simulator.to(device), path, ranks)


@contextmanager
def open_model_and_data(source: ModelSource, hardware: Hardware) -> Iterator[tuple[OpenModel, Dataset]]:
    """As `open_model`, and with the dataset at `source.data_path`, matched to the model."""
    if source.data_path is None:
        raise InputError("--data_path is missing: it names the dataset whose first frames are rolled out")
    dataset = Dataset(source.data_path)
    with open_model(source, hardware, dataset) as model:
        yield model, matched_dataset(dataset, model.simulator.calibration)
