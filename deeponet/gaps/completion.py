"""Making the training samples complete, as the principal components and a POD trunk need them."""

import logging
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from deeponet.data.layouts import LEAST_SHARED, on_own_points
from deeponet.data.samples import Split
from deeponet.gaps.own_points import carry_to_nodes
from deeponet.gaps.shared_points import fill_columns
from deeponet.gaps.spline_space import SPLINES_PER_AXIS
from deeponet.model.calibration import field_moments
from deeponet.model.network import as_tensor
from deeponet.model.spline import farthest_point_sample
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

FEWEST_OWN_POINTS = 32
"""With fewer points for each sample, a trunk that is a network is the better choice."""
NODES = {1: 512, 2: 4096, 3: 4096}
"""For each number of coordinates: how many shared points the samples' own are carried to."""
CANDIDATES_PER_NODE = 8
MOST_UNDETERMINED = 0.02
"""A share of the samples that is too small to mislead a relative loss."""


def measured_part(split: Split) -> Split:
    """Without the samples and the points that have no output. Points that few samples share become each one's own."""
    if split.is_complete():
        return split
    has_values = split.measured().any(axis=1)
    if not has_values.any():
        raise InputError(f"{split.where}: the outputs are all NaN in the {len(split)} samples of a split")
    if not has_values.all():
        log.warning("Left out of %s: %d samples whose outputs are all NaN", split.where, (~has_values).sum())
        split = split.take(np.flatnonzero(has_values))
    measured = split.measured()
    used = measured.any(axis=0)
    if split.points.own or measured[:, used].mean() < LEAST_SHARED:
        return on_own_points(split)
    points = replace(split.points, coordinates=split.points.coordinates[used])
    return replace(split, outputs=split.outputs[:, used], points=points)


def require_all_fields(train: Split) -> None:
    for index, name in enumerate(train.fields):
        if np.isnan(train.outputs[:, :, index]).all():
            raise InputError(f"{train.where}: the field {name} is all NaN in the training samples; remove it")


def determines_modes(train: Split, modes: int) -> bool:
    """Whether nearly all samples have a value for each mode, in each field. If not, their completion is a guess."""
    if train.is_complete():
        return True
    counts = (~np.isnan(train.outputs)).sum(axis=1).min(axis=1)
    return bool((counts < modes).mean() <= MOST_UNDETERMINED)


def suitable_trunk(train: Split) -> Literal["pod", "network"]:
    """`pod`, unless the samples cannot be completed well."""
    if not train.points.own:
        return "pod"
    enough = np.median(train.measured().sum(axis=1)) >= FEWEST_OWN_POINTS
    return "pod" if enough and train.points.dim in SPLINES_PER_AXIS else "network"


def with_filled_inputs(train: Split) -> Split:
    inputs = dict(train.inputs)
    for name, values in zip(train.inputs, train.flat_inputs(), strict=True):
        if np.isnan(values).any():
            filled, error = fill_columns(values, f"Filling in {name}")
            _log_error(name, error / (np.nanstd(values) or 1))
            inputs[name] = filled.reshape(inputs[name].shape)
    return replace(train, inputs=inputs)


def with_complete_outputs(train: Split) -> Split:
    """The samples with every field at every one of some shared points."""
    if train.is_complete():
        return train
    outputs = train.outputs.astype(np.float64)
    mean, deviation = (moment.numpy() for moment in field_moments(as_tensor(outputs)))
    outputs -= mean
    outputs /= np.where(deviation > 0, deviation, 1)
    if train.points.own:
        train = _on_nodes(replace(train, outputs=outputs))
        outputs = train.outputs
    else:
        filled, error = fill_columns(outputs.reshape(len(train), -1), "Filling in the outputs")
        _log_error("the outputs", error)
        outputs = filled.reshape(outputs.shape)
    outputs *= deviation
    outputs += mean
    return replace(train, outputs=outputs)


def _on_nodes(train: Split) -> Split:
    """The samples on some of their points, spread evenly. Each field must have a mean of 0 and a deviation of 1."""
    if train.points.dim not in SPLINES_PER_AXIS:
        raise InputError(
            f"{train.where}: each sample has its own points of {train.points.dim} coordinates, and a POD trunk "
            f"takes at most {max(SPLINES_PER_AXIS)}; pass --trunk network"
        )
    points = train.points.coordinates[train.measured()]
    lower = points.min(axis=0)
    sides = np.ptp(points, axis=0)

    def in_unit_box(coordinates: np.ndarray) -> np.ndarray:
        return (coordinates - lower) / np.where(sides > 0, sides, 1)

    count = NODES[train.points.dim]
    candidates = points[np.random.default_rng(0).permutation(len(points))[: CANDIDATES_PER_NODE * count]]
    outermost = points[[*points.argmin(axis=0), *points.argmax(axis=0)]]  # these keep the box of the training points
    chosen = farthest_point_sample(torch.from_numpy(in_unit_box(candidates)), count - len(outermost), "Choosing points")
    nodes = np.vstack([outermost, candidates[chosen.numpy()]])
    own_points = in_unit_box(train.points.coordinates)
    fields = []
    for index, name in enumerate(train.fields):
        values, error = carry_to_nodes(own_points, train.outputs[:, :, index], in_unit_box(nodes), f"Filling in {name}")
        _log_error(name, error)
        fields.append(values)
    return replace(train, outputs=np.stack(fields, axis=2), points=replace(train.points, coordinates=nodes))


def _log_error(name: str, share: float) -> None:
    log.info("Filled in %s, with an error of %.2g %% of the deviation on values held out", name, 100 * share)
