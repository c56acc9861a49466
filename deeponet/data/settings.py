"""Where the arrays are, and what they are called."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.settings import build

BuiltIn = Literal["burgers", "darcy1d", "darcy2d", "elastic"]
PointsLayout = Literal["shared", "own", "rows"]
ProblemName = Literal["burgers", "darcy1d", "darcy2d", "elastic", "custom"]

ARRAY_FLAGS = "inputs", "outputs", "points"
ARRAYS = {
    "burgers": {"inputs": ["u0"], "outputs": ["u"]},
    "darcy1d": {"inputs": ["f"], "outputs": ["u"]},
    "darcy2d": {"inputs": ["k", "f"], "outputs": ["u"]},
    "elastic": {"inputs": ["traction"], "outputs": ["u", "v"]},
}
SAMPLES = {
    "burgers": {"train": 2000, "valid": 200, "test": 500},
    "darcy1d": {"train": 800, "valid": 50, "test": 150},
    "darcy2d": {"train": 51_000, "valid": 1000, "test": 1000},
    "elastic": {"train": 1850, "valid": 100, "test": 100},
}


@dataclass(frozen=True, kw_only=True)
class Data:
    """Data"""

    data_path: str | None = None
    """A .npz, .mat, .pt or HDF5 file; a folder with one for each split; or a folder of .npy files."""
    inputs: list[str] = field(default_factory=lambda: ["f"])
    """The arrays of the input functions, [samples, sensors...] each. NAME=ARRAY reads one under another name."""
    outputs: list[str] = field(default_factory=lambda: ["u"])
    """The arrays of the output fields, [samples, points...] each, or with the fields on one more axis."""
    points: list[str] = field(default_factory=lambda: ["x"])
    """One array, [points, dim] or [samples, points, dim]; or one for each coordinate; or a grid's axes, in the order
    of the outputs' axes. Training on data that has no `x` takes an even grid from 0 to 1."""
    points_layout: Literal["auto", "shared", "own", "rows"] = "auto"
    """For shapes that leave it open: the samples share their points, or have their own, or each row has one point."""
    samples_axis: Literal["first", "last"] = "first"
    """`last` reads arrays such as [sensors, samples]."""

    def allows(self, layout: PointsLayout) -> bool:
        return self.points_layout in ("auto", layout)

    def path(self) -> Path:
        if self.data_path is None:
            raise InputError("name the data with --data_path")
        if not Path(self.data_path).exists():
            raise InputError(f"{self.data_path}: no such file or folder; check --data_path")
        return Path(self.data_path)


def without_reordering(trained: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` settings, less those that only name the arrays of training in another order."""
    reordered = [flag for flag in ARRAY_FLAGS if sorted(given.get(flag, [])) == sorted(trained[flag])]
    return {name: value for name, value in given.items() if name not in reordered}


def data_to_evaluate(trained: Mapping[str, Any], given: Mapping[str, Any]) -> Data:
    """The given settings over those of training. The training data itself is always read in the order of training."""
    data = build(Data, {**trained, **given})
    if data.path().resolve() == Path(trained["data_path"]).resolve():
        return build(Data, {**trained, **without_reordering(trained, given)})
    return build(Data, {**trained, "points_layout": "auto", **given})


def data_to_predict(trained: Mapping[str, Any], given: Mapping[str, Any]) -> Data:
    """The given settings over those of training. Points from elsewhere need not have the layout of training."""
    defaults = dict(trained)
    if {"data_path", "points_path", "points"} & set(given):
        defaults["points_layout"] = "auto"
    if given.get("points_path") and not trained["points"]:
        del defaults["points"]
    return build(Data, {**defaults, **given})


def data_of(problem: str, given: Mapping[str, Any]) -> Data:
    """The given settings, over the problem's own names."""
    return build(Data, {**ARRAYS.get(problem, {}), **given})
