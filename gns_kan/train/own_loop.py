"""The trainer's samples and loss, for a training loop of one's own."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gns_kan.data.dataset import Dataset
from gns_kan.data.samples import Samples
from gns_kan.model.matching import check_fields, matched_dataset
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.train.loss import Loss, loss_inputs
from gns_kan.train.settings import Recipe


def training_samples(
    simulator: Simulator, dataset: Dataset, split: str = "train", transform: Callable[[Data], Data] | None = None
) -> Samples:
    """Samples with the simulator's radius, history and noise. The data is checked against it, as for a rollout."""
    calibration = simulator.calibration
    matched = matched_dataset(dataset, calibration)
    walls = matched.metadata.wall_positions
    trained_walls = calibration.metadata.wall_positions
    if not np.array_equal(walls, trained_walls):
        raise InputError(
            f"{dataset.path}: its walls are {walls.tolist()}, and the loss takes the model's, {trained_walls.tolist()}"
        )
    check_fields(calibration, matched.split(split)[0])
    samples = simulator.samples(matched.split(split), calibration.noise_std)
    samples.transform = transform
    return samples


def training_loss(
    simulator: Simulator, batch: Data, robust: bool = True, field_weight: float = Recipe.field_weight
) -> Tensor:
    """The mean over the moving particles of one sample, or of a batch from PyTorch Geometric's loader.

    The paper's presets train with `robust` false.
    """
    _refuse_inconsistent(batch)
    return Loss(simulator, robust=robust, field_weight=field_weight)(loss_inputs(batch))


def _refuse_inconsistent(batch: Data) -> None:
    """The loss would otherwise pass over what a transform has done, without a word."""
    if "pos" in batch and not torch.equal(batch.pos, batch.positions[:, -1]):
        raise InputError(
            "a transform has moved pos, but not the history, the target, gravity or the walls; "
            "change pos, positions and acceleration together, in a way that the physics allows"
        )
    if "cluster" in batch and int(batch.cluster_sizes.sum()) != len(batch.cluster):
        raise InputError("a transform has added or removed particles, so the sample's coarse graph no longer fits it")
