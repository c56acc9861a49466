"""Rollout files: our HDF5, and the pickles of geoelements/gns and DeepMind. All hold the same entries."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gns_kan.data.formats.hdf5 import MOST_FRAMES, MOST_VALUES, checked_array
from gns_kan.data.formats.labels import LABELS, labels_of, with_labels
from gns_kan.data.formats.solids import SOLIDS, read_solids, write_solids
from gns_kan.data.formats.sparse import SparseFrames
from gns_kan.data.metadata import Metadata, section_of
from gns_kan.data.position_errors import rollout_mse
from gns_kan.data.stored import SharedFile, StoredFrames
from gns_kan.data.trajectory import Trajectory, checked_field, position_dtype
from gns_kan.rollout.rollout_warnings import RolloutWarnings
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.files import atomic_path
from gns_kan.runtime.hdf5 import new_hdf5
from gns_kan.runtime.pickles import dump_arrays, load_arrays

FORMAT_VERSION = 1
FIELD_GROUPS = "initial_fields", "predicted_fields", "ground_truth_fields"
"""Each has an array for each field: groups in HDF5, and dicts in a pickle."""
VALUES_TO_A_WRITE = 2**18
"""Small frames are gathered up to this size, as each call of HDF5 takes a while."""
MOST_CHUNK_PARTICLES = 2**22

FrameArrays = Mapping[str, np.ndarray]
"""One frame: "positions" and any fields, each as [particles, width]."""
NewArray = Callable[[str, tuple[int, ...], np.dtype], Any]
"""Makes an array of the file, from its key, its shape and its dtype."""


@dataclass(frozen=True)
class Rollout:
    """Both trajectories begin with the `given_frames` that the model started from.

    The model predicted nothing in those frames, so its fields are NaN there.
    """

    predicted: Trajectory
    truth: Trajectory | None
    metadata: Metadata
    given_frames: int
    notes: RolloutWarnings | None = None
    """The warnings that `rollout` gave. Other tools' files, and our older ones, have none."""

    def panels(self) -> dict[str, Trajectory]:
        return ({"Truth": self.truth} if self.truth else {}) | {"Model": self.predicted}

    def error(self) -> float:
        """The rollout MSE."""
        assert self.truth
        later = slice(self.given_frames, None)
        return rollout_mse(self.predicted.part(later).positions, self.truth.part(later).positions, self.metadata.box)


def write_rollout(
    path: Path,
    frames: Iterable[FrameArrays],
    start: Trajectory,
    steps: int,
    metadata: Metadata,
    truth: Iterable[FrameArrays] | None = None,
    notes: Callable[[], RolloutWarnings] | None = None,
    further_arrays: Callable[[], Mapping[str, np.ndarray]] = dict,
    may_end_early: bool = False,
) -> float | None:
    """Write a `.h5` file as the frames come, or a `.pkl` at the end. Returns the rollout MSE, given a `truth`.

    `frames` and `truth` both yield the `steps` frames after those of `start`, or fewer if they `may_end_early`. Of the
    truth's fields, those that the model predicts are kept. `notes` and `further_arrays` are called at the end.
    """
    arrays = {
        "initial_positions": start.positions[:],
        "particle_types": start.particle_types,
        "material_property": start.material_property,
    }
    if start.mass is not None:
        arrays["mass"] = start.mass
    if start.radius is not None:
        arrays["radius"] = start.radius
    described = metadata.source | metadata.to_dict()

    def fill(new_array: NewArray) -> dict[str, Any]:
        attributes = _write_frames(new_array, frames, truth, start, steps, metadata) | labels_of(start)
        if notes:
            attributes["notes"] = json.dumps(notes()._asdict())
        return attributes

    with atomic_path(path) as partial:
        if path.suffix == ".h5":
            # Most of an inlet's particles are absent at any one time.
            sparse = start.has_gaps or np.isnan(start.positions[-1]).any()
            with new_hdf5(partial) as file:
                attributes = fill(_hdf5_arrays(file, bool(sparse), may_end_early))
                file.update(further_arrays())
                write_solids(file, start.solids)
                file.update({name: array for name, array in arrays.items() if array is not None})
                file.attrs.update(attributes, metadata=json.dumps(described))
        else:
            attributes = fill(_dict_arrays(arrays))
            for key, values in further_arrays().items():
                _dict_arrays(arrays)(key, values.shape, values.dtype)[...] = values
            with partial.open("wb") as stream:
                dump_arrays(arrays | attributes | {"metadata": described}, stream)
    return float(attributes["loss"]) if "loss" in attributes else None


def _hdf5_arrays(file: h5py.File, sparse: bool, resizable: bool) -> NewArray:
    def new_array(key: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        if sparse:
            return SparseFrames(file, key, shape, dtype)
        chunks = (1, min(shape[1], MOST_CHUNK_PARTICLES), shape[2]) if resizable else None
        return file.create_dataset(key, shape, dtype, chunks=chunks)

    return new_array


def _dict_arrays(content: dict[str, Any]) -> NewArray:
    def new_array(key: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        *groups, name = key.split("/")
        entries = content
        for group in groups:
            entries = entries.setdefault(group, {})
        entries[name] = np.empty(shape, dtype)
        return entries[name]

    return new_array


def _write_frames(
    new_array: NewArray,
    frames: Iterable[FrameArrays],
    truth: Iterable[FrameArrays] | None,
    start: Trajectory,
    steps: int,
    metadata: Metadata,
) -> dict[str, Any]:
    """Returns the attributes that follow from the frames."""
    attributes: dict[str, Any] = {"format_version": FORMAT_VERSION}
    frames = iter(frames)
    first = next(frames)
    widths = {name: values.shape[1] for name, values in first.items() if name != "positions"}
    count = len(start.particle_types)

    together = max(1, VALUES_TO_A_WRITE // first["positions"].size)

    def written(source: str, unwritten: Iterable[FrameArrays]) -> Iterator[np.ndarray]:
        """Store the frames some at a time, and yield their positions [frames, particles, dim]."""
        stored: dict[str, Any] = {}
        done = 0
        for block in _gathered(unwritten, together):
            positions = block["positions"]
            if not stored:
                shape = steps, *start.positions.shape[1:]
                stored["positions"] = new_array(f"{source}_rollout", shape, start.positions.dtype)
                for name, width in widths.items():
                    if name in block and block[name].shape[2] == width:
                        stored[name] = new_array(f"{source}_fields/{name}", (steps, count, width), np.dtype("f4"))
            for name, array in stored.items():
                array[done : done + len(positions)] = block[name]
            done += len(positions)
            if np.isnan(positions.min()):
                attributes["particles_vary"] = True
            yield positions
        for name, array in stored.items() if done < steps else ():
            shape = done, count, widths.get(name, metadata.dim)
            array.resize(shape, **{"refcheck": False} if isinstance(array, np.ndarray) else {})

    if np.isnan(start.positions[:]).any():
        attributes["particles_vary"] = True
    predicted = written("predicted", chain([first], frames))
    if truth is None:
        for _ in predicted:
            pass
        return attributes
    for name, values in start.fields.items():
        if values.shape[2] == widths.get(name):
            new_array(f"initial_fields/{name}", values.shape, values.dtype)[:] = values[:]
    true = written("ground_truth", truth)
    error = rollout_mse(chain.from_iterable(predicted), chain.from_iterable(true), metadata.box)
    attributes["loss"] = np.float64(error)  # scripts for the pickles of geoelements/gns call its `item`
    return attributes


def _gathered(frames: Iterable[FrameArrays], together: int) -> Iterator[dict[str, np.ndarray]]:
    """So many frames at a time."""
    frames = iter(frames)
    while some := list(islice(frames, together)):
        yield {name: np.stack([frame[name] for frame in some]) for name in some[0]}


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

    def checked(name: str, *properties: Any, radius: Any = None) -> Trajectory:
        positions = content[name]
        if not content.get("particles_vary") or isinstance(positions, StoredFrames):
            return Trajectory.checked(f"{path}, {name}", positions, *properties, radius=radius)
        filled = Trajectory.checked(
            f"{path}, {name}", np.nan_to_num(positions, posinf=np.inf), *properties, radius=radius
        )
        return replace(filled, positions=np.where(np.isnan(positions), np.nan, filled.positions))

    start = checked("initial_positions", *properties, radius=content.get("radius"))
    start = with_labels(replace(start, solids=content.get(SOLIDS, ())), content)
    first = start.positions[:]

    def joined(source: str, first_fields: Mapping[str, Any]) -> Trajectory:
        name = f"{source}_rollout"
        later = checked(name, 0).positions
        if later.shape[1:] != (len(start.particle_types), metadata.dim) or later.shape[1:] != first.shape[1:]:
            raise InputError(f"{path}: {name} has shape {later.shape}, which initial_positions and bounds do not fit")
        fields = {}
        for field, values in _fields(path, content, f"{source}_fields", later.shape).items():
            given = first_fields.get(field)
            if given is None or given.shape[2] != values.shape[2]:
                given = np.broadcast_to(np.float32(np.nan), (len(first), *values.shape[1:]))
            fields[field] = _after(given[:], values)
        return replace(start, name=str(path), positions=_after(first, later), fields=fields)

    predicted = joined("predicted", {})
    truth = None
    if content.get("ground_truth_rollout") is not None:
        truth = joined("ground_truth", _fields(path, content, "initial_fields", first.shape))
        if len(truth.positions) != len(predicted.positions):
            raise InputError(f"{path}: predicted_rollout and ground_truth_rollout differ in length")
    return Rollout(predicted, truth, metadata, len(first), _stored_notes(content.get("notes"), path))


def _fields(
    path: Path, content: Mapping[str, Any], group: str, shape: tuple[int, ...]
) -> dict[str, np.ndarray | StoredFrames]:
    """The fields in one of the `FIELD_GROUPS`, checked against the `shape` of their positions."""
    entries = content.get(group, {})
    if not isinstance(entries, dict) or not all(isinstance(name, str) for name in entries):
        raise InputError(f"{path}: {group} must hold an array under each field's name")
    return {name: checked_field(f"{path}, {group}", name, entries[name], shape, gaps=True) for name in sorted(entries)}


def _after(first: np.ndarray, later: np.ndarray | StoredFrames) -> np.ndarray | StoredFrames:
    return later.after(first) if isinstance(later, StoredFrames) else np.concatenate([first, later])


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
        return {name: value for name, value in content.items() if name != SOLIDS}


def _hdf5_content(path: Path) -> dict[str, Any]:
    shared = SharedFile(path)
    attributes = shared.get().attrs
    vary = bool(attributes.get("particles_vary"))

    def unread(key: str, dtype: np.dtype, gaps: bool) -> StoredFrames:
        array = shared.get()[key]
        _refuse_oversized(key, array, len(array))
        return StoredFrames(shared, key, range(len(array)), None, array.shape[1:], dtype, gaps=gaps)

    content: dict[str, Any] = {}
    for name, entry in shared.get().items():
        if isinstance(entry, h5py.Group) and name in FIELD_GROUPS:
            content[name] = {field: unread(f"{name}/{field}", np.dtype("f4"), gaps=True) for field in entry}
        elif isinstance(entry, h5py.Group) and name == SOLIDS:
            content[name] = read_solids("it", entry, shared.get()["initial_positions"].shape[-1], checked_array)
        elif isinstance(entry, h5py.Dataset) and name.endswith("_rollout"):
            content[name] = unread(name, position_dtype(entry.dtype), gaps=vary)
        elif isinstance(entry, h5py.Dataset):
            _refuse_oversized(name, entry, frames=1)
            content[name] = entry[()]
    content |= {key: attributes[key] for key in LABELS if key in attributes}
    return content | {
        "particles_vary": vary,
        "metadata": json.loads(attributes.get("metadata", "null")),
        "format_version": int(attributes.get("format_version", FORMAT_VERSION)),
        "notes": attributes.get("notes"),
    }


def _refuse_oversized(key: str, array: h5py.Dataset, frames: int) -> None:
    if frames > MOST_FRAMES or array.size > MOST_VALUES * frames:
        raise ValueError(f"{key} is past the limit of {MOST_FRAMES:,} frames of {MOST_VALUES:,} values")
