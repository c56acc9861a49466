"""Matching data to what a model was trained on."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from deeponet.data.names import match_by_name
from deeponet.data.samples import Split
from deeponet.data.shapes import Points
from deeponet.model.network import DeepONet, as_tensor
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def check_inputs(model: DeepONet, inputs: Mapping[str, np.ndarray], where: str) -> None:
    """Refuse inputs of another shape than in training. A flattened grid is refused too, as its order is unknown."""
    for (name, array), shape, encoder in zip(inputs.items(), model.layout.sensors, model.encoders, strict=True):
        if list(array.shape[1:]) != shape:
            wanted = ", ".join(map(str, ["samples", *shape]))
            raise InputError(f"{where}: {name} is {list(array.shape)}, and the model takes [{wanted}]")
        if not encoder.noise and np.isnan(array).any():
            raise InputError(
                f"{where}: {name} has gaps (NaN), and the model's format is too old to fill them; train a new model"
            )


def matched_points(model: DeepONet, points: Points, where: str) -> Points:
    """The points with their coordinates in the model's order, or unchanged if the model has no names for them."""
    if points.dim != model.dim:
        raise InputError(
            f"{where}: the points have {points.dim} coordinates, and the model takes {model.dim}; "
            "check --points and --points_layout"
        )
    if not model.coordinates:
        return points
    names = points.names or [f"column {index}" for index in range(model.dim)]
    columns = match_by_name(model.coordinates, {name: index for index, name in enumerate(names)}, "points")
    return replace(points, coordinates=points.coordinates[..., list(columns.values())], names=tuple(columns))


def matched_split(model: DeepONet, split: Split) -> Split:
    """The split with the inputs, the fields and the coordinates in the model's order."""
    inputs = match_by_name(model.inputs, split.inputs, "inputs")
    check_inputs(model, inputs, split.where)
    columns = match_by_name(model.fields, {name: index for index, name in enumerate(split.fields)}, "outputs")
    outputs = split.outputs if split.fields == model.fields else split.outputs[:, :, list(columns.values())]
    points = matched_points(model, split.points, split.where)
    return replace(split, inputs=inputs, outputs=outputs, fields=model.fields, points=points)


def warn_if_unfamiliar(model: DeepONet, inputs: list[np.ndarray], points: np.ndarray, prefix: str = "") -> None:
    """Log where a prediction would be an extrapolation."""
    for finding in model.extrapolations([as_tensor(values) for values in inputs], as_tensor(points)):
        log.warning("Warning: %s%s", prefix, finding)
