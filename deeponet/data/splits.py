"""Reading the training, validation and test samples."""

import numpy as np

from deeponet.data.layouts import on_shared_points, rows_as_samples
from deeponet.data.samples import Split
from deeponet.data.settings import Data
from deeponet.data.shapes import describe, fields_on_points, samples_first
from deeponet.data.sources import ArraySource, locate, whole_file
from gns_kan.runtime.errors import InputError


def read_split(data: Data, split: str, dim: int | None = None) -> Split:
    """`train`, `valid`, `test`, or `all` of a file without splits.

    A file without splits gives a tenth each to `valid` and `test`, and without `valid` a tenth of `train` is
    held out. The same rows are drawn every time. `dim` is the number of coordinates to expect, if it is known.
    """
    if split == "all":
        return _read(data, whole_file(data, split), dim)
    own = locate(data, split)
    if own and (split != "train" or locate(data, "valid")):
        return _read(data, own, dim)
    return random_split(data, split, dim)


def random_split(data: Data, split: str, dim: int | None = None) -> Split:
    """The split as a fixed random share of the training samples, or of a file without splits."""
    train = locate(data, "train")
    if train and split == "test":
        raise InputError(f"{data.data_path} has no test split; pass --split valid, or another --data_path")
    whole = _read(data, train or whole_file(data, split), dim)
    if len(whole) < 4:
        raise InputError(f"{whole.where}: {len(whole)} samples are too few to hold some out")
    # The legacy generator's stream is frozen, so a model's test rows stay the same under a later NumPy.
    order = np.random.RandomState(0).permutation(len(whole))
    tenth = max(1, len(whole) // 10)
    valid, test, rest = np.split(order, [tenth, tenth if train else 2 * tenth])
    return whole.take(np.sort({"train": rest, "valid": valid, "test": test}[split]))


def check_samples(inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray], where: str) -> None:
    """Refuse arrays that differ in their numbers of samples, and a sample that lacks the whole of an input."""
    if len({len(array) for array in (*inputs.values(), *outputs.values())}) > 1:
        raise InputError(
            f"{where}: the arrays differ in their numbers of samples: {describe(inputs | outputs)}; "
            "check --samples_axis if the samples are on another axis"
        )
    for name, array in inputs.items():
        if (empty := np.isnan(array).reshape(len(array), -1).all(axis=1)).any():
            raise InputError(f"{where}: {name} is all NaN in sample {empty.argmax()} (counted from 0); remove that one")


def _read(data: Data, source: ArraySource, dim: int | None) -> Split:
    where = str(source.file.path)

    def read_samples(entries: list[str], flag: str) -> dict[str, np.ndarray]:
        arrays = source.read(entries, flag, data.samples_axis)
        return {name: samples_first(array, data.samples_axis) for name, array in arrays.items()}

    inputs = read_samples(data.inputs, "inputs")
    outputs = read_samples(data.outputs, "outputs")
    check_samples(inputs, outputs, where)
    coordinates = source.read(data.points, "points", data.samples_axis)
    points, fields = fields_on_points(outputs, coordinates, where, data, dim)
    stacked = np.stack(list(fields.values()), axis=2)
    split = Split(inputs=inputs, outputs=stacked, points=points, fields=list(fields), where=where)
    if not points.own:
        return split
    stacked[np.isnan(points.coordinates).any(axis=2)] = np.nan  # a value without a place is a gap
    if np.isnan(stacked).all():
        raise InputError(f"{where}: the points are NaN wherever the outputs have values")
    return on_shared_points(rows_as_samples(split) if points.layout == "rows" else split)
