"""From the shapes that people save to [samples, sensors...], [points, dim] and [samples, points, fields]."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from deeponet.data.settings import Data, PointsLayout
from deeponet.problems.problem import grid_points
from gns_kan.runtime.errors import InputError

MOST_FIELDS = 16
"""The most fields on the last axis of one array."""
USUAL_COLUMNS = 4
"""Where shapes leave it open, an axis up to this length holds coordinates or fields, and a longer one points."""


@dataclass(frozen=True)
class Points:
    coordinates: np.ndarray
    """[points, dim]; or [samples, points, dim] if each sample has its own, with NaN where it has fewer."""
    shape: tuple[int, ...]
    """The shape in the file of one sample of one field."""
    from_axes: bool = False
    names: tuple[str, ...] = ()
    """The coordinates' names. The columns of one array have none, unless its label is such as `x+y`."""
    layout: PointsLayout = "shared"
    """How the file has them. Samples that each list the same points still come to share them."""

    @property
    def own(self) -> bool:
        return self.coordinates.ndim == 3

    @property
    def dim(self) -> int:
        return self.coordinates.shape[-1]

    def named(self, labels: list[str]) -> "Points":
        """The same points, with the names that the labels of their arrays give."""
        names = labels if len(labels) in (0, self.dim) else column_names(labels[0], self.dim)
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


def candidate_own_points(arrays: Mapping[str, np.ndarray], samples: int, samples_axis: str) -> list[Points]:
    """Each way to read the arrays as points of each sample's own, the likeliest first."""
    parts = [samples_first(array, samples_axis) for array in arrays.values()]
    first = parts[0]
    if len(first) != samples or any(part.shape != first.shape for part in parts):
        return []
    if len(parts) > 1 or first.ndim == 1:
        readings = [np.stack(parts, axis=-1)]
    elif first.ndim == 2:
        readings = [first, first[:, :, None]]  # one point with several coordinates, or several points with one
    else:
        readings = [first, np.moveaxis(first, 1, -1)]
    return [
        Points(
            reading.reshape(samples, -1, reading.shape[-1]).astype(np.float64),
            reading.shape[1:-1],
            layout="rows" if reading.ndim == 2 else "own",
        )
        for reading in readings
    ]


def check_coordinates(points: Points, where: str) -> None:
    if not points.own and np.isnan(points.coordinates).any():
        raise InputError(f"{where}: the points hold NaN, which only points of each sample's own may; remove those")


def unit_grid(shape: tuple[int, ...]) -> Points:
    """Evenly spaced points from 0 to 1 on each axis, for data that has none."""
    return Points(grid_points(*[np.linspace(0, 1, size) for size in shape]), shape, from_axes=True)


def axes_shape(arrays: Mapping[str, np.ndarray]) -> tuple[int, ...] | None:
    """The shape of the grid that has these axes, if they are several vectors."""
    if len(arrays) > 1 and all(array.squeeze().ndim <= 1 for array in arrays.values()):
        return tuple(array.size for array in arrays.values())
    return None


def grid_of(axes: Mapping[str, np.ndarray]) -> Points:
    parts = [array.ravel().astype(np.float64) for array in axes.values()]
    return Points(grid_points(*parts), tuple(map(len, parts)), from_axes=True)


def _fitting_points(outputs: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray], data: Data) -> list[Points]:
    """The readings of the points' `arrays` that fit the outputs, the likeliest first."""

    def fits(shape: tuple[int, ...] | None) -> bool:
        if shape == () and any(array[0].size > MOST_FIELDS for array in outputs.values()):
            return False
        return all(shape in (array.shape[1:], array.shape[1:-1]) for array in outputs.values())

    if not arrays:
        shape = min((array.shape[1:] for array in outputs.values()), key=len)
        if len(shape) > 1 and shape[-1] <= USUAL_COLUMNS:
            shape = shape[:-1]
        return [unit_grid(shape)] if shape and fits(shape) else []
    if fits(axes_shape(arrays)) and data.allows("shared"):
        return [grid_of(arrays)]
    samples = len(next(iter(outputs.values())))
    candidates = candidate_points(arrays) + candidate_own_points(arrays, samples, data.samples_axis)
    fitting = [points for points in candidates if fits(points.shape) and data.allows(points.layout)]
    return sorted(fitting, key=lambda points: max(points.dim, USUAL_COLUMNS))


def fields_on_points(
    outputs: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray], where: str, data: Data, dim: int | None = None
) -> tuple[Points, dict[str, np.ndarray]]:
    """The reading of the points' `arrays` that fits the outputs, and each field as [samples, points].

    Of several readings, one with `dim` coordinates comes first.
    """
    points = min(_fitting_points(outputs, arrays, data), key=lambda points: points.dim != dim, default=None)
    if points is None:
        given = "" if data.points_layout == "auto" else f", with --points_layout {data.points_layout}"
        raise InputError(
            f"{where}: the outputs, {describe(outputs)}, do not fit the points, {describe(arrays) or 'none'}{given}. "
            "Outputs are [samples, points] or [samples, points, fields], or have --samples_axis last. --points is "
            "[points, dim], [samples, points, dim], or [rows, dim] for one point a row; for outputs on a grid, it "
            "names its axes, in their order"
        )
    check_coordinates(points, where)
    points = points.named(list(arrays))
    fields: dict[str, np.ndarray] = {}
    for name, array in outputs.items():
        columns = array.reshape(len(array), points.coordinates.shape[-2], -1)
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
