"""A dataset folder: metadata.json, and a file for each of the splits train, valid and test."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from gns_kan.data.metadata import FORMAT_VERSION, Metadata, read_metadata
from gns_kan.data.npz import read_npz, write_npz
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path

SPLITS = ("train", "valid", "test")


class Dataset:
    """Reads metadata.json at once (its `section`, where it has two), and a split when first asked for it."""

    def __init__(self, path: Path | str, section: str = "rollout") -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise InputError(f"{self.path}: not a folder; --data_path takes the folder that holds metadata.json")
        self.metadata = read_metadata(self.path / "metadata.json", section)
        self._splits: dict[str, list[Trajectory]] = {}

    def file(self, split: str) -> Path:
        return self.path / f"{split}.npz"

    def has(self, split: str) -> bool:
        return self.file(split).exists()

    def split(self, split: str) -> list[Trajectory]:
        """The trajectories of a split, checked against the metadata and each other."""
        if split not in self._splits:
            if not self.has(split):
                raise InputError(f"{self.file(split)}: no such file, so the dataset has no {split} split")
            trajectories = read_npz(self.file(split))
            for trajectory in trajectories:
                self._check(trajectory, trajectories[0])
            self._splits[split] = trajectories
        return self._splits[split]

    def _check(self, trajectory: Trajectory, first: Trajectory) -> None:
        frames, _, dim = trajectory.positions.shape
        features, expected = trajectory.material.shape[1], first.material.shape[1]
        if dim != self.metadata.dim:
            raise InputError(f"{trajectory.name}: positions are {dim}D, expected {self.metadata.dim}D as in bounds")
        if frames <= INITIAL_FRAMES:
            raise InputError(f"{trajectory.name}: positions have {frames} frames, expected over {INITIAL_FRAMES}")
        if features != expected:
            raise InputError(
                f"{trajectory.name}: material_property has {features} features, expected {expected} as in trajectory 0"
            )


def refuse_used_folder(path: Path) -> None:
    """A dataset is written whole, so it needs a new or empty folder."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not an empty folder; choose another --output_path")


def write_dataset(path: Path, splits: Mapping[str, Sequence[Trajectory]], metadata: Metadata) -> None:
    """Write a new dataset folder, whole or not at all, that geoelements/gns reads too."""
    refuse_used_folder(path)
    lengths = {len(trajectory.positions) for split in splits.values() for trajectory in split}
    fields = {**metadata.source, **metadata.to_dict(), "format_version": FORMAT_VERSION}
    fields["sequence_length"] = lengths.pop() if len(lengths) == 1 else None
    with atomic_path(path) as folder:
        folder.mkdir()
        (folder / "metadata.json").write_text(json.dumps(fields, indent=1), encoding="utf-8")
        for split, trajectories in splits.items():
            write_npz(folder / f"{split}.npz", trajectories)
