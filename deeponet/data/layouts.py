"""Converting between points that all samples share, points of each sample's own, and a row for each value."""

from dataclasses import replace

import numpy as np

from deeponet.data.arrays import check_size
from deeponet.data.samples import Split

LEAST_SHARED = 0.5
"""Points count as shared if the samples have values for at least this share of them."""


def rows_as_samples(rows: Split) -> Split:
    """Join the rows that have the same inputs into one sample, so that a function cannot be in two splits."""
    numbers: dict[bytes, int] = {}
    inputs = rows.flat_inputs()
    keys = (b"".join(values[row].tobytes() for values in inputs) for row in range(len(rows)))
    owners = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    _, first_rows = np.unique(owners, return_index=True)
    return _padded(rows.take(first_rows), owners, rows.points.coordinates[:, 0], rows.outputs[:, 0])


def on_own_points(split: Split) -> Split:
    """Each sample with only the points where it has a value, followed by NaN."""
    owners, columns = np.nonzero(split.measured())
    coordinates = split.points.coordinates
    coordinates = coordinates[owners, columns] if split.points.own else coordinates[columns]
    return _padded(split, owners, coordinates, split.outputs[owners, columns])


def on_shared_points(split: Split) -> Split:
    """The samples on all their points together, with gaps; or unchanged, if they have too few points in common."""
    owners, slots = np.nonzero(~np.isnan(split.points.coordinates).any(axis=2))
    distinct, columns = np.unique(split.points.coordinates[owners, slots], axis=0, return_inverse=True)
    columns = columns.ravel()
    if len(owners) < LEAST_SHARED * len(split) * len(distinct):
        return split
    if np.bincount(owners * len(distinct) + columns).max() > 1:  # a sample has two values for one point
        return split
    outputs = np.full((len(split), len(distinct), len(split.fields)), np.nan, split.outputs.dtype)
    outputs[owners, columns] = split.outputs[owners, slots]
    return replace(split, outputs=outputs, points=replace(split.points, coordinates=distinct))


def _padded(samples: Split, owners: np.ndarray, coordinates: np.ndarray, values: np.ndarray) -> Split:
    """The `samples` with `values` [rows, fields] at `coordinates` [rows, dim]. `owners` gives each row's sample."""
    counts = np.bincount(owners, minlength=len(samples))
    check_size(
        len(samples) * int(counts.max()) * (coordinates.shape[1] + values.shape[1]),
        f"give the largest samples of {samples.where} fewer points",
    )
    slots = np.empty_like(owners)
    slots[np.argsort(owners, kind="stable")] = np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)

    def scattered(rows: np.ndarray) -> np.ndarray:
        result = np.full((len(samples), counts.max(), rows.shape[1]), np.nan, rows.dtype)
        result[owners, slots] = rows
        return result

    points = replace(samples.points, coordinates=scattered(coordinates))
    return replace(samples, outputs=scattered(values), points=points)
