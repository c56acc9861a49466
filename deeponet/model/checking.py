"""Whether data suits a model."""

import logging
from collections.abc import Mapping

import numpy as np

from deeponet.data.splits import Split
from deeponet.model.network import DeepONet, as_tensor
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def check_names(ours: list[str], given: list[str], flag: str) -> None:
    """Other names will do, but not another number of them, nor the model's own in another order."""
    if len(given) != len(ours) or (given != ours and set(given) == set(ours)):
        raise InputError(f"the model has the {flag} {ours}, in that order, and --{flag} gives {given}")


def check_inputs(model: DeepONet, inputs: Mapping[str, np.ndarray], where: str) -> None:
    """A grid of sensors must stay a grid, as programs flatten one in different orders."""
    for (name, array), shape in zip(inputs.items(), model.layout.sensors, strict=True):
        if list(array.shape[1:]) != shape:
            wanted = ", ".join(map(str, ["samples", *shape]))
            raise InputError(f"{where}: {name} is {list(array.shape)}, and the model takes [{wanted}]")


def check_split(model: DeepONet, split: Split) -> None:
    check_names(model.inputs, list(split.inputs), "inputs")
    check_names(model.fields, split.fields, "outputs")
    check_inputs(model, split.inputs, split.where)
    if (dim := split.points.coordinates.shape[1]) != model.dim:
        raise InputError(f"{split.where}: the points have {dim} coordinates, and the model takes {model.dim}")


def warn_if_unfamiliar(model: DeepONet, inputs: list[np.ndarray], points: np.ndarray) -> None:
    """Say where a prediction would be an extrapolation."""
    for name, values, mean, reach in zip(
        model.inputs,
        inputs,
        *[[getattr(each, key).cpu() for each in model.encoders] for key in ("mean", "reach")],
        strict=True,
    ):
        if far := int(((as_tensor(values).flatten(1) - mean).norm(dim=1) > 1.5 * reach).sum()):
            log.warning("Warning: %d of %d samples of %s lie far from all training samples", far, len(values), name)
    lower, upper = model.bounds.cpu().numpy()
    if outside := int((abs(points - points.clip(lower, upper)) > 1e-3 * (upper - lower)).any(axis=1).sum()):
        log.warning("Warning: %d of %d points lie outside the box of the training points", outside, len(points))
