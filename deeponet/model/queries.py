"""Inputs and points to predict for, which come without outputs."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from deeponet.data.arrays import ArrayFile, check_size
from deeponet.data.left_out import log_unused_arrays
from deeponet.data.names import match_by_name
from deeponet.data.settings import Data
from deeponet.data.shapes import (
    Points,
    axes_shape,
    candidate_own_points,
    candidate_points,
    check_coordinates,
    describe,
    grid_of,
    samples_first,
    unit_grid,
)
from deeponet.data.sources import ArraySource, locate, whole_file
from deeponet.data.splits import check_samples
from deeponet.model.settings import Layout
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

MEANINGS = {"shared": "points that all samples share", "own": "each sample's own points", "rows": "a point a sample"}


def read_query(data: Data, points_path: str | None, trained: Layout) -> tuple[dict[str, np.ndarray], Points, str]:
    """The inputs in the model's order, the points as given, and the file's name. Data with splits gives `test`."""
    source = locate(data, "test") or whole_file(data, "test")
    where = str(source.file.path)
    inputs = match_by_name(trained.inputs, source.read(data.inputs, "inputs", data.samples_axis), "inputs")
    for name, shape in zip(trained.inputs, trained.sensors, strict=True):
        single_sample = list(inputs[name].squeeze().shape) == shape
        inputs[name] = inputs[name].squeeze()[None] if single_sample else samples_first(inputs[name], data.samples_axis)
    check_samples(inputs, {}, where)

    points_source = ArraySource(ArrayFile(Path(points_path))) if points_path else source
    if data.points:
        arrays = points_source.read(data.points, "points", data.samples_axis)
        samples = len(inputs[trained.inputs[0]])
        points = _query_points(arrays, samples, data, trained, str(points_source.file.path))
    elif trained.points_shape:
        points = unit_grid(tuple(trained.points_shape))
    else:
        raise InputError("name the points with --points")
    log_unused_arrays([(source, data.inputs), (points_source, data.points)])
    return inputs, points, where


def _query_points(arrays: Mapping[str, np.ndarray], samples: int, data: Data, trained: Layout, where: str) -> Points:
    """With no outputs to show how the arrays are meant, the reading that training used comes first."""
    own = candidate_own_points(arrays, samples, data.samples_axis)
    grid = axes_shape(arrays)
    has_rows = bool(own) and (trained.points_layout if data.points_layout == "auto" else data.points_layout) == "rows"
    if grid and not has_rows and (trained.from_axes or len(set(grid)) > 1):
        check_size(math.prod(grid) * len(grid), "use a coarser grid")
        shared = [grid_of(arrays)]
    else:
        shared = candidate_points(arrays)
    readings = [points for points in shared + own if points.dim == trained.dim]
    if not readings:
        raise InputError(f"{where}: the model takes points of {trained.dim} coordinates, not {describe(arrays)}")
    allowed = [points for points in readings if data.allows(points.layout)]
    if not allowed:
        raise InputError(
            f"{where}: {describe(arrays)} cannot be {MEANINGS[data.points_layout]}, with {samples} samples; "
            f"pass --points_layout {readings[0].layout}"
        )
    chosen = min(allowed, key=lambda points: points.layout != trained.points_layout)
    other = next((points.layout for points in allowed if points.layout != chosen.layout), None)
    if other and samples > 1:
        log.warning(
            "Reading %s as %s. For %s, pass --points_layout %s",
            describe(arrays),
            MEANINGS[chosen.layout],
            MEANINGS[other],
            other,
        )
    check_coordinates(chosen, where)
    return chosen.named(list(arrays))
