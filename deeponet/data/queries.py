"""Inputs and points to predict for, which come without outputs."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from deeponet.data.arrays import ArrayFile, check_size
from deeponet.data.left_out import log_unused_arrays
from deeponet.data.names import match_by_name
from deeponet.data.settings import Data
from deeponet.data.shapes import Points, axes_shape, candidate_points, describe, grid_of, samples_first
from deeponet.data.splits import ArraySource, locate, require_equal_samples, whole_file
from gns_kan.runtime.errors import InputError


def read_query(
    data: Data, points_path: str | None, sensors: Mapping[str, list[int]], dim: int, from_axes: bool
) -> tuple[dict[str, np.ndarray], Points, str]:
    """The inputs in the order of `sensors`, the points as given, and the file's name.

    Data that has splits gives its test split. Several vectors of one length are a grid's axes if `from_axes`, and
    otherwise a list of points.
    """
    source = locate(data, "test") or whole_file(data, "test")
    inputs = match_by_name(list(sensors), source.read(data.inputs, "inputs"), "inputs")
    for name, shape in sensors.items():
        single_sample = list(inputs[name].squeeze().shape) == shape
        inputs[name] = inputs[name].squeeze()[None] if single_sample else samples_first(inputs[name], data.samples_axis)
    require_equal_samples(inputs, str(source.file.path))

    points_source = ArraySource(ArrayFile(Path(points_path))) if points_path else source
    arrays = points_source.read(data.points, "points")
    if (grid := axes_shape(arrays)) and (from_axes or len(set(grid)) > 1):
        check_size(math.prod(grid) * len(grid), "use a coarser grid")
        candidates = [grid_of(arrays)]
    else:
        candidates = candidate_points(arrays)
    for points in candidates:
        if points.coordinates.shape[1] == dim:
            log_unused_arrays([(source, data.inputs), (points_source, data.points)])
            return inputs, points.named(list(arrays)), str(source.file.path)
    raise InputError(f"{points_source.file.path}: the model takes points of {dim} coordinates, not {describe(arrays)}")
