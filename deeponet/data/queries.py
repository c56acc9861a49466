"""Inputs and points to predict for, which come without outputs."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from deeponet.data.arrays import ArrayFile, check_size
from deeponet.data.left_out import name_unused_arrays
from deeponet.data.names import by_name
from deeponet.data.settings import Data
from deeponet.data.shapes import Points, axes_shape, by_sample, describe, grid_of, readings
from deeponet.data.splits import Place, locate, require_equal_samples, whole_file
from gns_kan.runtime.errors import InputError


def read_query(
    data: Data, points_path: str | None, sensors: Mapping[str, list[int]], dim: int, from_axes: bool
) -> tuple[dict[str, np.ndarray], Points, str]:
    """The inputs in the order of `sensors`, the points as given, and the file's name.

    Data that has splits gives its test split. Several vectors of one length are a grid's axes if `from_axes`, and
    otherwise a list of points.
    """
    place = locate(data, "test") or whole_file(data, "test")
    inputs = by_name(list(sensors), place.read(data.inputs, "inputs"), "inputs")
    for name, shape in sensors.items():
        alone = list(inputs[name].squeeze().shape) == shape
        inputs[name] = inputs[name].squeeze()[None] if alone else by_sample(inputs[name], data.samples_axis)
    require_equal_samples(inputs, str(place.file.path))

    source = Place(ArrayFile(Path(points_path))) if points_path else place
    arrays = source.read(data.points, "points")
    if (grid := axes_shape(arrays)) and (from_axes or len(set(grid)) > 1):
        check_size(math.prod(grid) * len(grid), "use a coarser grid")
        candidates = [grid_of(arrays)]
    else:
        candidates = readings(arrays)
    for points in candidates:
        if points.coordinates.shape[1] == dim:
            name_unused_arrays([(place, data.inputs), (source, data.points)])
            return inputs, points.named(list(arrays)), str(place.file.path)
    raise InputError(f"{source.file.path}: the model takes points of {dim} coordinates, not {describe(arrays)}")
