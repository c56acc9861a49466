"""From the shapes that people save to [samples, sensors...], [points, dim] and [samples, points, fields]."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from deeponet.problems.problem import grid_points
from gns_kan.runtime.errors import InputError

MOST_FIELDS = 16
"""The most fields on the last axis of one array."""


@dataclass(frozen=True)
class Points:
    coordinates: np.ndarray
    """[points, dim]."""
    shape: tuple[int, ...]
    """The shape of one sample of one field on these points."""
    from_axes: bool = False
    names: tuple[str, ...] = ()
    """The coordinates' names. The columns of one array have none, unless its label is such as `x+y`."""

    def named(self, labels: list[str]) -> "Points":
        """The same points, with the names that the labels of their arrays give."""
        dim = self.coordinates.shape[1]
        names = labels if len(labels) == dim else column_names(labels[0], dim)
        return replace(self, names=tuple(names))


def column_names(label: str, columns: int) -> list[str]:
    """The names in a label such as `x+y`, if it has one for each column."""
    names = label.split("+")
    return names if len(names) == columns else []


def samples_first(array: np.ndarray, samples_axis: str) -> np.ndarray:
    """The array with the samples first, and no other axis of length 1."""
    array = np.moveaxis(np.atleast_1d(array), 0 if samples_axis == "first" else -1, 0)
    return array.reshape(len(array), *[size for size in array.shape[1:] if size > 1])


def describe(arrays: Mapping[str, np.ndarray]) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())


def candidate_points(arrays: Mapping[str, np.ndarray]) -> list[Points]:
    """Each way to read the arrays as a list of points. A grid's axes are left to `grid_of`, as a grid can be huge."""
    parts = [np.atleast_1d(array.squeeze()).astype(np.float64) for array in arrays.values()]
    first = parts[0]
    if len(parts) == 1 and first.ndim == 1:
        return [Points(first[:, None], first.shape), Points(first[None], (1,))]
    if len(parts) == 1:
        layouts = first, np.moveaxis(first, 0, -1)  # with the coordinates on the last axis, or on the first
        return [Points(array.reshape(-1, array.shape[-1]), array.shape[:-1]) for array in layouts]
    if all(part.shape == first.shape for part in parts):
        return [Points(np.stack(parts, axis=-1).reshape(-1, len(parts)), first.shape)]
    return []


def axes_shape(arrays: Mapping[str, np.ndarray]) -> tuple[int, ...] | None:
    """The shape of the grid that has these axes, if they are several vectors."""
    if len(arrays) > 1 and all(array.squeeze().ndim <= 1 for array in arrays.values()):
        return tuple(array.size for array in arrays.values())
    return None


def grid_of(axes: Mapping[str, np.ndarray]) -> Points:
    parts = [array.ravel().astype(np.float64) for array in axes.values()]
    return Points(grid_points(*parts), tuple(map(len, parts)), from_axes=True)


def fields_on_points(
    outputs: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray], where: str
) -> tuple[Points, dict[str, np.ndarray]]:
    """The reading of the points' `arrays` that fits the outputs, and each field as [samples, points]."""

    def fits(shape: tuple[int, ...] | None) -> bool:
        return all(shape in (array.shape[1:], array.shape[1:-1]) for array in outputs.values())

    if fits(axes_shape(arrays)):
        fitting = [grid_of(arrays)]
    else:
        fitting = [points for points in candidate_points(arrays) if fits(points.shape)]
    if not fitting:
        raise InputError(
            f"{where}: the outputs, {describe(outputs)}, do not fit the points, {describe(arrays)}. All samples share "
            "their points. Outputs are [samples, points] or [samples, points, fields]; for outputs on a grid, "
            "--points names its axes, in their order"
        )
    points = fitting[0].named(list(arrays))
    fields: dict[str, np.ndarray] = {}
    for name, array in outputs.items():
        columns = array.reshape(len(array), len(points.coordinates), -1)
        if columns.shape[2] > MOST_FIELDS:
            raise InputError(
                f"{where}: {name} {list(array.shape)} would be {columns.shape[2]} fields, and the limit is "
                f"{MOST_FIELDS}; if its last axis is a coordinate, such as time, name that too in --points"
            )
        for index, field in enumerate(_field_names(name, columns.shape[2], list(outputs))):
            if field in fields:
                raise InputError(f"{where}: two fields are named {field}; rename one in --outputs, as NAME=ARRAY")
            fields[field] = columns[:, :, index]
    return points, fields


def _field_names(label: str, count: int, labels: list[str]) -> list[str]:
    """Unnamed fields of the array `u` are `u_0`, `u_1`..., or `u[0]`, `u[1]`... if another array has such a name."""
    if count == 1:
        return [label]
    numbered = [f"{label}_{index}" for index in range(count)]
    if set(numbered) & set(labels):
        numbered = [f"{label}[{index}]" for index in range(count)]
    return column_names(label, count) or numbered
