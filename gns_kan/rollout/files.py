"""Rollout files: our HDF5, and the pickle of geoelements/gns. Both hold the same fields."""

import json
import pickle
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import squared_error
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.runtime.files import atomic_path

FORMAT_VERSION = 1


def write_rollout(path: Path, frames: Iterable[np.ndarray], truth: Trajectory, metadata: Metadata) -> float:
    """Write a `.h5` file frame by frame, or a `.pkl` at the end. Returns the rollout's mean squared error."""
    later = truth.positions[INITIAL_FRAMES:]
    material = truth.material[:, 0] if truth.material.shape[1] == 1 else truth.material
    arrays = {
        "initial_positions": truth.positions[:INITIAL_FRAMES],
        "ground_truth_rollout": later,
        "particle_types": truth.particle_types,
        "material_property": material if material.size else None,
    }

    def fill(predicted: np.ndarray | h5py.Dataset) -> np.float64:
        errors = []
        for index, frame in enumerate(frames):
            predicted[index] = frame
            errors.append(squared_error(frame, later[index], metadata.box))
        return np.float64(np.mean(errors))

    fields = metadata.to_dict() | metadata.source
    with atomic_path(path) as partial:
        if path.suffix == ".h5":
            with h5py.File(partial, "w") as file:
                loss = fill(file.create_dataset("predicted_rollout", later.shape, later.dtype))
                file.update({name: array for name, array in arrays.items() if array is not None})
                file.attrs.update(format_version=FORMAT_VERSION, metadata=json.dumps(fields), loss=loss)
        else:
            predicted = np.empty_like(later)
            loss = fill(predicted)
            rest = {"predicted_rollout": predicted, "metadata": fields, "loss": loss, "format_version": FORMAT_VERSION}
            with partial.open("wb") as stream:
                pickle.dump(arrays | rest, stream, protocol=4)
    return float(loss)
