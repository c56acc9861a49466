"""Rollout files: our HDF5, and the pickles of geoelements/gns and DeepMind. All hold the same fields."""

import json
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gns_kan.data.formats.hdf5 import MOST_FRAMES, MOST_VALUES
from gns_kan.data.formats.pickles import load_arrays
from gns_kan.data.metadata import Metadata, section_of
from gns_kan.data.statistics import squared_error
from gns_kan.data.stored import SharedFile, StoredFrames
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory, position_dtype
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.files import atomic_path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Rollout:
    """Both trajectories begin with the `given_frames` that the model started from."""

    predicted: Trajectory
    truth: Trajectory | None
    metadata: Metadata
    given_frames: int

    def panels(self) -> dict[str, Trajectory]:
        return ({"Truth": self.truth} if self.truth else {}) | {"Model": self.predicted}

    def error(self) -> float:
        assert self.truth
        ours, true, frames = self.predicted.positions, self.truth.positions, len(self.truth.positions)
        box = self.metadata.box
        return float(np.mean([squared_error(ours[k], true[k], box) for k in range(self.given_frames, frames)]))


def write_rollout(path: Path, frames: Iterable[np.ndarray], truth: Trajectory, metadata: Metadata) -> float:
    """Write a `.h5` file frame by frame, or a `.pkl` at the end. Returns the rollout's mean squared error."""
    later = truth.part(slice(INITIAL_FRAMES, None)).positions
    arrays = {
        "initial_positions": truth.positions[:INITIAL_FRAMES],
        "particle_types": truth.particle_types,
        "material_property": truth.material_property,
    } | ({} if truth.mass is None else {"mass": truth.mass})
    names = "predicted_rollout", "ground_truth_rollout"

    def fill(predicted: np.ndarray | h5py.Dataset, true: np.ndarray | h5py.Dataset) -> np.float64:
        errors = []
        for index, frame in enumerate(frames):
            predicted[index], true[index] = frame, (known := later[index])
            errors.append(squared_error(frame, known, metadata.box))
        return np.float64(np.mean(errors))

    fields = metadata.source | metadata.to_dict()
    with atomic_path(path) as partial:
        if path.suffix == ".h5":
            with h5py.File(partial, "w") as file:
                loss = fill(*(file.create_dataset(name, later.shape, later.dtype) for name in names))
                file.update({name: array for name, array in arrays.items() if array is not None})
                file.attrs.update(format_version=FORMAT_VERSION, metadata=json.dumps(fields), loss=loss)
        else:
            both = {name: np.empty(later.shape, later.dtype) for name in names}
            loss = fill(*both.values())
            with partial.open("wb") as stream:
                pickle.dump(
                    arrays | both | {"metadata": fields, "loss": loss, "format_version": FORMAT_VERSION}, stream, 4
                )
    return float(loss)


def read_rollout(path: Path) -> Rollout:
    """Runs nothing from the file. The frames of an HDF5 file stay in it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        content = _hdf5_content(path) if h5py.is_hdf5(path) else _pickle_content(path)
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(f"{path}: cannot be read as a rollout: {first_line(error)}") from None
    if not isinstance(version := content.get("format_version", FORMAT_VERSION), int) or version != FORMAT_VERSION:
        raise InputError(f"{path}: format version {version} needs a newer gns-kan")
    for name in ("initial_positions", "predicted_rollout", "particle_types", "metadata"):
        if content.get(name) is None:
            raise InputError(f"{path}: is no rollout, as it has no {name}")
    metadata = Metadata.from_dict(section_of(content["metadata"], "rollout"), path)
    properties = (content.get(name) for name in ("particle_types", "material_property", "mass"))
    start = Trajectory.checked(f"{path}, initial_positions", content["initial_positions"], *properties)

    def joined(name: str) -> Trajectory:
        later, first = Trajectory.checked(f"{path}, {name}", content[name], 0).positions, start.positions[:]
        if later.shape[1:] != (len(start.particle_types), metadata.dim) or later.shape[1:] != first.shape[1:]:
            raise InputError(f"{path}: {name} has shape {later.shape}, which initial_positions and bounds do not fit")
        whole = later.after(first) if isinstance(later, StoredFrames) else np.concatenate([first, later])
        return replace(start, name=str(path), positions=whole)

    predicted = joined("predicted_rollout")
    truth = None if content.get("ground_truth_rollout") is None else joined("ground_truth_rollout")
    if truth and len(truth.positions) != len(predicted.positions):
        raise InputError(f"{path}: predicted_rollout and ground_truth_rollout differ in length")
    return Rollout(predicted, truth, metadata, len(start.positions))


def _pickle_content(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if not isinstance(content := load_arrays(file), dict):
            raise ValueError("it holds no dict")
        return content


def _hdf5_content(path: Path) -> dict[str, Any]:
    shared, content = SharedFile(path), dict[str, Any]()
    for name, array in shared.get().items():
        if isinstance(array, h5py.Dataset):
            frames = len(array) if name.endswith("_rollout") else 1
            if frames > MOST_FRAMES or array.size > MOST_VALUES * frames:
                raise ValueError(f"{name} is past the limit of {MOST_FRAMES:,} frames of {MOST_VALUES:,} values")
            stored = StoredFrames(shared, name, range(frames), None, array.shape[1:], position_dtype(array.dtype))
            content[name] = stored if name.endswith("_rollout") else array[()]
    attributes = shared.get().attrs
    version = int(attributes.get("format_version", FORMAT_VERSION))
    return content | {"metadata": json.loads(attributes.get("metadata", "null")), "format_version": version}
