"""The trainer's samples and loss, for a training loop of one's own."""

from dataclasses import replace

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from gns_kan.data.dataset import Dataset
from gns_kan.data.samples import Samples
from gns_kan.model.matching import matched_dataset
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.train.loss import Inputs, Loss


def training_samples(simulator: Simulator, dataset: Dataset, split: str = "train") -> Samples:
    """With the simulator's radius, history and noise, of data that is checked against it as for a rollout."""
    calibration, matched = simulator.calibration, matched_dataset(dataset, simulator.calibration)
    if not np.array_equal(matched.metadata.wall_positions, calibration.metadata.wall_positions):
        walls = [metadata.wall_positions.tolist() for metadata in (matched.metadata, calibration.metadata)]
        raise InputError(f"{dataset.path}: its walls are {walls[0]}, and the loss takes the model's, {walls[1]}")
    metadata = replace(matched.metadata, radius=calibration.metadata.radius)
    coarse = simulator.coarse is not None
    return Samples(matched.split(split), metadata, simulator.history, calibration.noise_std, coarse)


def training_loss(simulator: Simulator, batch: Data, robust: bool = True) -> Tensor:
    """The mean over the moving particles of one sample, or of a batch from PyTorch Geometric's loader.

    The paper's presets train with `robust` false.
    """
    return Loss(simulator, robust=robust)(*Inputs.of(batch))
