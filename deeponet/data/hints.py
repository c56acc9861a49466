"""What a run says about how it has read the data, so that a wrong reading shows."""

import logging

import numpy as np

from deeponet.data.samples import Split
from deeponet.data.settings import Data

log = logging.getLogger(__name__)

MOST_SAMPLES = 256


def log_reading(data: Data, train: Split, valid: Split) -> None:
    """Log the numbers of samples, points and gaps."""
    points = f"{train.outputs.shape[1]} points"
    values = train.outputs
    if train.points.own:
        points = f"their own points in {train.points.dim}D, at most {train.outputs.shape[1]} each"
        values = values[~np.isnan(train.points.coordinates).any(axis=2)]
    log.info("%d training and %d validation samples on %s", len(train), len(valid), points)
    for name, array in [*train.inputs.items(), ("the outputs", values)]:
        if share := np.isnan(array).mean():
            log.info("%.3g %% of %s is missing (NaN)", 100 * share, name)
    if train.points.own:
        _warn_of_own_sensors(train)
    if not data.points:
        log.warning(
            "Warning: %s has no points named x, so the outputs are taken to lie on an even grid of %s from 0 to 1. "
            "If it has points, name them with --points",
            train.where,
            list(train.points.shape),
        )
        _warn_if_transposed(data, train)


def _warn_of_own_sensors(train: Split) -> None:
    for name, array in train.inputs.items():
        if array.shape[1:] == train.points.shape != ():
            log.warning(
                "Warning: %s has as many sensors as a sample has points, but all samples share their sensors. If its "
                "values lie on each sample's own points, interpolate them to common ones first",
                name,
            )


def _warn_if_transposed(data: Data, train: Split) -> None:
    """Without points, no shape shows which axis has the samples. But functions are smoother than a list of samples."""
    if len(train.points.shape) > 1 or len(train) < 2:
        return
    values = train.outputs[:MOST_SAMPLES, :, 0]
    between_samples, between_points = (np.nansum(abs(np.diff(values, axis=axis))) for axis in (0, 1))
    if between_samples < between_points / 2:
        log.warning(
            "Warning: the outputs change less from sample to sample than from point to point. If the samples are on "
            "the other axis, pass --samples_axis %s",
            "last" if data.samples_axis == "first" else "first",
        )
