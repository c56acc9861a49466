"""What the commands that run a trained model begin with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gns_kan.data.dataset import Dataset
from gns_kan.graph.cluster import check_search
from gns_kan.model.loading import load_source
from gns_kan.model.matching import matched_dataset
from gns_kan.model.settings import ModelSource
from gns_kan.model.simulator import Simulator
from gns_kan.nn import use_compiler, use_kernel
from gns_kan.runtime.devices import autocast, select_device, tensor_cores
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.ranks import Ranks, join_ranks
from gns_kan.runtime.settings import Hardware, build


def prepare(hardware: Hardware) -> torch.device:
    """Choose this process's kernels, and return its device."""
    use_kernel(hardware.kan_kernel)
    use_compiler(hardware.compile)
    try:
        check_search(hardware.neighbour_search)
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
def model_and_ranks(given: dict[str, Any], dataset: Dataset | None = None) -> Iterator[tuple[Simulator, Path, Ranks]]:
    """The block runs at the chosen precision, among the job's ranks."""
    hardware = build(Hardware, given)
    device = prepare(hardware)
    simulator, path = load_source(build(ModelSource, given), dataset)
    simulator.neighbour_search = hardware.neighbour_search
    with join_ranks(device) as ranks, tensor_cores(hardware.precision), autocast(device, hardware.precision):
        yield simulator.to(device), path, ranks


@contextmanager
def model_and_data(given: dict[str, Any]) -> Iterator[Opened]:
    if given.get("data_path") is None:
        raise InputError("--data_path is missing: it names the dataset whose first frames are rolled out")
    dataset = Dataset(given["data_path"])
    with model_and_ranks(given, dataset) as (simulator, path, ranks):
        yield Opened(simulator, path, matched_dataset(dataset, simulator.calibration), ranks)
