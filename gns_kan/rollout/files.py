"""Rollout files: our HDF5, and the pickles of geoelements/gns and DeepMind. All hold the same fields."""

import json
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gns_kan.data.formats.hdf5 import MOST_FRAMES, MOST_VALUES
from gns_kan.data.metadata import Metadata, section_of
from gns_kan.data.statistics import squared_error
from gns_kan.data.stored import SharedFile, StoredFrames
from gns_kan.data.trajectory import Trajectory, position_dtype
from gns_kan.rollout.monitor import RolloutWarnings
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.files import atomic_path
from gns_kan.runtime.hdf5 import new_hdf5
from gns_kan.runtime.pickles import load_arrays

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Rollout:
    """Both trajectories begin with the `given_frames` that the model started from."""

    predicted: Trajectory
    truth: Trajectory | None
    metadata: Metadata
    given_frames: int
    notes: RolloutWarnings | None = None
    """What `rollout` said of it. Other tools' files, and our older ones, have none."""

    def panels(self) -> dict[str, Trajectory]:
        return ({"Truth": self.truth} if self.truth else {}) | {"Model": self.predicted}

    def error(self) -> float:
        assert self.truth
        ours, true, frames = self.predicted.positions, self.truth.positions, len(self.truth.positions)
        box = self.metadata.box
        return float(np.mean([squared_error(ours[k], true[k], box) for k in range(self.given_frames, frames)]))


def write_rollout(
    path: Path,
    frames: Iterable[np.ndarray],
    start: Trajectory,
    steps: int,
    metadata: Metadata,
    truth: Any = None,
    notes: Callable[[], RolloutWarnings] | None = None,
) -> float | None:
    """Write a `.h5` file frame by frame, or a `.pkl` at the end. Returns the mean squared error, given a `truth`.

    `frames` and `truth` both yield the `steps` frames after those of `start`. `notes` is called after the last.
    """
    arrays = {
        "initial_positions": start.positions[:],
        "particle_types": start.particle_types,
        "material_property": start.material_property,
    } | ({} if start.mass is None else {"mass": start.mass})
    names = ["predicted_rollout", "ground_truth_rollout"][: 1 if truth is None else 2]
    shape, dtype = (steps, *start.positions.shape[1:]), start.positions.dtype
    fields = metadata.source | metadata.to_dict()

    def fill(predicted: Any, true: Any = None) -> dict[str, Any]:
        errors, known, absent = [], iter(() if truth is None else truth), np.isnan(start.positions[-1]).any()
        for index, frame in enumerate(frames):
            predicted[index], absent = frame, absent or np.isnan(frame).any()
            if true is not None:
                true[index] = (expected := next(known))
                errors.append(squared_error(frame, expected, metadata.box))
        attributes: dict[str, Any] = {"format_version": FORMAT_VERSION} | ({"particles_vary": True} if absent else {})
        if notes:
            attributes["notes"] = json.dumps(notes()._asdict())
        return attributes | ({"loss": np.float64(np.mean(errors))} if errors else {})

    with atomic_path(path) as partial:
        if path.suffix == ".h5":
            sparse = np.isnan(start.positions[-1]).any()  # most of an inlet's particles are absent at any one time
            packing = {"chunks": (1, *shape[1:]), "compression": "gzip", "compression_opts": 1} if sparse else {}
            with new_hdf5(partial) as file:
                found = fill(*(file.create_dataset(name, shape, dtype, **packing) for name in names))
                file.update({name: array for name, array in arrays.items() if array is not None})
                file.attrs.update(found, metadata=json.dumps(fields))
        else:
            later = {name: np.empty(shape, dtype) for name in names}
            found = fill(*later.values())
            with partial.open("wb") as stream:
                pickle.dump(arrays | later | found | {"metadata": fields}, stream, 4)
    return float(found["loss"]) if "loss" in found else None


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

    def checked(name: str, *properties: Any) -> Trajectory:
        positions = content[name]
        if not content.get("particles_vary") or isinstance(positions, StoredFrames):
            return Trajectory.checked(f"{path}, {name}", positions, *properties)
        filled = Trajectory.checked(f"{path}, {name}", np.nan_to_num(positions, posinf=np.inf), *properties)
        return replace(filled, positions=np.where(np.isnan(positions), np.nan, filled.positions))

    start = checked("initial_positions", *properties)

    def joined(name: str) -> Trajectory:
        later, first = checked(name, 0).positions, start.positions[:]
        if later.shape[1:] != (len(start.particle_types), metadata.dim) or later.shape[1:] != first.shape[1:]:
            raise InputError(f"{path}: {name} has shape {later.shape}, which initial_positions and bounds do not fit")
        whole = later.after(first) if isinstance(later, StoredFrames) else np.concatenate([first, later])
        return replace(start, name=str(path), positions=whole)

    predicted = joined("predicted_rollout")
    truth = None if content.get("ground_truth_rollout") is None else joined("ground_truth_rollout")
    if truth and len(truth.positions) != len(predicted.positions):
        raise InputError(f"{path}: predicted_rollout and ground_truth_rollout differ in length")
    return Rollout(predicted, truth, metadata, len(start.positions), _stored_notes(content.get("notes"), path))


def _stored_notes(text: Any, path: Path) -> RolloutWarnings | None:
    if text is None:
        return None
    try:
        stored = json.loads(text)
        warnings = [str(warning) for warning in stored["warnings"]]
        return RolloutWarnings(int(stored["wall_escapes"]), int(stored["wall_limit_hits"]), warnings)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: its notes are damaged: {first_line(error)}") from None


def _pickle_content(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if not isinstance(content := load_arrays(file), dict):
            raise ValueError("it holds no dict")
        return content


def _hdf5_content(path: Path) -> dict[str, Any]:
    shared, content = SharedFile(path), dict[str, Any]()
    vary = bool(shared.get().attrs.get("particles_vary"))
    for name, array in shared.get().items():
        if isinstance(array, h5py.Dataset):
            frames = len(array) if name.endswith("_rollout") else 1
            if frames > MOST_FRAMES or array.size > MOST_VALUES * frames:
                raise ValueError(f"{name} is past the limit of {MOST_FRAMES:,} frames of {MOST_VALUES:,} values")
            stored = StoredFrames(shared, name, range(frames), None, array.shape[1:], position_dtype(array.dtype))
            content[name] = replace(stored, gaps=vary) if name.endswith("_rollout") else array[()]
    attributes = shared.get().attrs
    version = int(attributes.get("format_version", FORMAT_VERSION))
    return content | {
        "particles_vary": vary,
        "metadata": json.loads(attributes.get("metadata", "null")),
        "format_version": version,
        "notes": attributes.get("notes"),
    }
