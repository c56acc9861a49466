"""What the commands that run a trained model on a dataset begin with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gns_kan.data.dataset import Dataset
from gns_kan.graph import use_search
from gns_kan.model.loading import load_source
from gns_kan.model.scoring import at_model_stride
from gns_kan.model.settings import ModelSource
from gns_kan.model.simulator import Simulator
from gns_kan.nn import use_kernel
from gns_kan.runtime.devices import autocast, select_device, tensor_cores
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks, join_ranks
from gns_kan.runtime.settings import Hardware, build


def prepare(hardware: Hardware) -> torch.device:
    """Choose this process's kernels, and return its device."""
    use_kernel(hardware.kan_kernel)
    try:
        use_search(hardware.neighbour_search)
    except ValueError as error:
        raise InputError(f"--neighbour_search: {error}") from None
    return select_device(hardware)


class Opened(NamedTuple):
    simulator: Simulator
    """On its device."""
    path: Path
    dataset: Dataset
    ranks: Ranks


@contextmanager
def model_and_data(given: dict[str, Any]) -> Iterator[Opened]:
    """The block runs at the chosen precision, among the job's ranks."""
    source, hardware = build(ModelSource, given), build(Hardware, given)
    if source.data_path is None:
        raise InputError("--data_path is missing: it names the dataset whose first frames are rolled out")
    device, dataset = prepare(hardware), Dataset(source.data_path)
    simulator, path = load_source(source, dataset)
    with join_ranks(device) as ranks, tensor_cores(hardware.precision), autocast(device, hardware.precision):
        yield Opened(simulator.to(device), path, at_model_stride(dataset, simulator), ranks)
