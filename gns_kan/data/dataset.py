"""A dataset folder: metadata.json, and a file for each of the splits train, valid and test."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from gns_kan.data.field_names import describe_fields
from gns_kan.data.formats.hdf5 import read_hdf5, write_hdf5
from gns_kan.data.formats.npz import read_npz, write_npz
from gns_kan.data.formats.tfrecord import read_tfrecord
from gns_kan.data.headings import FieldRequests
from gns_kan.data.metadata import FORMAT_VERSION, Metadata, read_metadata
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory, refuse_unmodelled
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import naming_full_disk, write_text
from gns_kan.runtime.results import Results, open_empty_folder

SPLITS = ("train", "valid", "test")
SUFFIXES = (".h5", ".hdf5", ".npz", ".tfrecord")
"""Where a split is there in several formats, the first of these is read."""


class Dataset:
    """Reads metadata.json at once (its `section`, where it has two), and a split when first asked for it.

    With a `frame_stride` of k it holds every k-th frame, and the metadata has that `dt`; its statistics are
    still the file's. In the "train" section, each training trajectory then gives k: one from each first frame.
    """

    def __init__(self, path: Path | str, section: str = "rollout", frame_stride: int = 1) -> None:
        self.path = Path(path)
        self.section = section
        self.frame_stride = frame_stride
        if not self.path.is_dir():
            raise InputError(f"{self.path}: not a folder; --data_path takes the folder that holds metadata.json")
        refuse_force_file(self.path, ())
        metadata = read_metadata(self.path / "metadata.json", section)
        self.metadata = replace(
            metadata, dt=metadata.dt and metadata.dt * frame_stride, frame_stride=metadata.frame_stride * frame_stride
        )
        self._splits: dict[str, list[Trajectory]] = {}

    def has(self, split: str) -> bool:
        return split_file(self.path, split) is not None

    def file(self, split: str) -> Path:
        if (file := split_file(self.path, split)) is None:
            present = ", ".join(filter(self.has, SPLITS)) or "none"
            raise InputError(f"{self.path}: has no {split} split, in {split}.npz, .h5 or .tfrecord; it has {present}")
        return file

    def read(self, split: str) -> list[Trajectory]:
        """The trajectories as the file has them, checked against the metadata and each other."""
        trajectories = read_trajectories(self.file(split), self.metadata.dim)
        check_alike(trajectories, self.metadata.dim)
        return trajectories

    def split(self, split: str) -> list[Trajectory]:
        """The trajectories of a split, each long enough to roll out."""
        if split not in self._splits:
            trajectories = self.read(split)
            stride = self.frame_stride
            for trajectory in trajectories:
                if (frames := len(trajectory.positions)) <= (least := INITIAL_FRAMES * stride):
                    raise InputError(f"{trajectory.name}: positions have {frames} frames, expected over {least}")
            self._splits[split] = [
                trajectory.part(slice(first, None, stride))
                for trajectory in trajectories
                for first in range(stride if self.section == split == "train" else 1)
                if len(trajectory.positions) > first + stride * INITIAL_FRAMES
            ]
        return self._splits[split]


def split_file(folder: Path, split: str) -> Path | None:
    return next((file for suffix in SUFFIXES if (file := folder / f"{split}{suffix}").exists()), None)


def read_trajectories(
    path: Path, dim: int, skip: Collection[str] = (), requests: FieldRequests | None = None
) -> list[Trajectory]:
    """`dim` is needed for TFRecord only. `skip` names what to leave out, of the fields and of what would be refused.

    `requests` chooses the output fields, in place of those that the file declares.
    """
    if path.suffix == ".tfrecord":
        if dim not in (2, 3):
            raise InputError(f"{path}: has no metadata.json beside it to give its dimension; pass --dim")
        return read_tfrecord(path, dim, skip, requests)
    return read_npz(path, skip, requests) if path.suffix == ".npz" else read_hdf5(path, skip, requests)


def refuse_force_file(folder: Path, skip: Collection[str]) -> None:
    """LagrangeBench keeps an external force field there, as code."""
    if (folder / "force.py").exists():
        refuse_unmodelled(str(folder), ["force.py"], skip, arrays=False)


def check_alike(trajectories: Sequence[Trajectory], dim: int) -> None:
    first = trajectories[0]
    expected = first.material.shape[1]
    for trajectory in trajectories:
        if trajectory.positions.shape[2] != dim:
            raise InputError(f"{trajectory.name}: positions are {trajectory.positions.shape[2]}D, expected {dim}D")
        if (features := trajectory.material.shape[1]) != expected:
            raise InputError(
                f"{trajectory.name}: material_property has {features} features, expected {expected} as in trajectory 0"
            )
        if trajectory.field_widths != first.field_widths:
            raise InputError(
                f"{trajectory.name}: its output fields are {describe_fields(trajectory.field_widths)}, and those of "
                f"{first.name} are {describe_fields(first.field_widths)}; gns-kan convert leaves one out with --skip"
            )


def new_dataset(path: Path) -> AbstractContextManager[Results]:
    """Reserve the new or empty folder `path`, from before the work until `publish_dataset`."""
    names = [f"{split}{suffix}" for split in SPLITS for suffix in SUFFIXES]
    return open_empty_folder(path, [*names, "metadata.json"])  # a folder that has metadata.json is complete


def publish_dataset(
    results: Results, splits: Mapping[str, Sequence[Trajectory]], metadata: Metadata, kind: str = "npz"
) -> None:
    """Write a dataset into the folder of `new_dataset`: "h5", or "npz", which geoelements/gns reads too."""
    lengths = {len(trajectory.positions) for split in splits.values() for trajectory in split}
    source = {name: value for name, value in metadata.source.items() if value is not None}
    fields = {**source, **metadata.to_dict(), "format_version": FORMAT_VERSION}
    fields["sequence_length"] = lengths.pop() if len(lengths) == 1 else None
    if kind == "npz" and splits:  # geoelements/gns needs these for data with features
        features = max(trajectory.material.shape[1] for split in splits.values() for trajectory in split)
        fields |= {"nnode_in": 7 * metadata.dim + 16 + features, "nedge_in": metadata.dim + 1}
    write_text(results.staging / "metadata.json", json.dumps(fields, indent=1))
    write = write_npz if kind == "npz" else write_hdf5
    for split, trajectories in splits.items():
        if split not in SPLITS:
            raise InputError(f"a dataset's splits are {', '.join(SPLITS)}; got {split}")
        file = results.staging / f"{split}.{kind}"
        with naming_full_disk(file):
            write(file, trajectories)
    results.publish()


def write_dataset(
    path: Path, splits: Mapping[str, Sequence[Trajectory]], metadata: Metadata, kind: str = "npz"
) -> None:
    """Write a dataset into a new or empty folder, whole or not at all."""
    with new_dataset(path) as results:
        publish_dataset(results, splits, metadata, kind)
