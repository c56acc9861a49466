"""Finding a split's arrays, in a folder or in one file."""

import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deeponet.data.arrays import SUFFIXES, ArrayFile
from deeponet.data.settings import Data
from deeponet.data.shapes import Points, describe, fields_on_points, samples_first
from gns_kan.runtime.errors import InputError

SPELLINGS = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "vali", "validate"),
    "test": ("test", "testing"),
}


@dataclass(frozen=True, kw_only=True)
class Split:
    inputs: dict[str, np.ndarray]
    """[samples, sensors...] each."""
    outputs: np.ndarray
    """[samples, points, fields]."""
    points: Points
    fields: list[str]
    where: str
    """The file's name, for messages."""

    def __len__(self) -> int:
        return len(self.outputs)

    def flat_inputs(self) -> list[np.ndarray]:
        return [array.reshape(len(self), -1) for array in self.inputs.values()]

    def take(self, rows: np.ndarray) -> "Split":
        inputs = {name: array[rows] for name, array in self.inputs.items()}
        return replace(self, inputs=inputs, outputs=self.outputs[rows])

    def checksum(self) -> int:
        arrays = *self.inputs.values(), self.outputs, self.points.coordinates
        return zlib.crc32(np.array([zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]).data)


@dataclass(frozen=True)
class ArraySource:
    """A file, and the split whose name its arrays may carry."""

    file: ArrayFile
    split: str | None = None

    def name_with_split(self, entry: str) -> str | None:
        """The name of the entry's array for this split, such as `f_train` for `f`, if the file has one."""
        return self._find_with_split(self._label_and_array(entry)[1])

    def stored_name(self, entry: str) -> str:
        """The name in the file of the array that an entry of --inputs, --outputs or --points means."""
        return self.name_with_split(entry) or self._label_and_array(entry)[1]

    def read(self, entries: list[str], flag: str) -> dict[str, np.ndarray]:
        """The arrays by their labels."""
        arrays = {}
        for entry in entries:
            label, name = self._label_and_array(entry)
            if self.stored_name(entry) not in self.file.names:
                held = ", ".join(self.file.names[:30]) or "nothing"
                raise InputError(f"{self.file.path} has no array {name!r}; set --{flag}. It holds {held}")
            if label in arrays:
                raise InputError(f"--{flag} names {label} twice")
            arrays[label] = self.file.read(self.stored_name(entry))
        return arrays

    def _find_with_split(self, name: str) -> str | None:
        patterns = name, f"{name}_{{split}}", f"{{split}}_{name}", f"{{split}}/{name}"
        words = SPELLINGS[self.split] if self.split else ()
        names = [pattern.replace("{split}", word) for pattern in patterns for word in words if "{split}" in pattern]
        return next((spelling for spelling in names if spelling in self.file.names), None)

    def _label_and_array(self, entry: str) -> tuple[str, str]:
        """An entry is `ARRAY` or `LABEL=ARRAY`. An array's own name may have "=" in it too."""
        label = array = entry
        if "=" in entry and entry not in self.file.names and not self._find_with_split(entry):
            label, array = entry.split("=", 1)
        return label.replace("{split}", ""), array


def array_files(folder: Path) -> list[Path]:
    return [
        file for file in sorted(folder.iterdir()) if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")
    ]


def is_named_for(file: Path, split: str) -> bool:
    return any(word in SPELLINGS[split] for word in re.findall("[a-z]+", file.stem.lower()))


def locate(data: Data, split: str) -> ArraySource | None:
    """The source of `split`, if the data has a file or arrays of their own for it."""
    path = data.path()
    if not path.is_dir():
        source = ArraySource(ArrayFile(path), split)
        return source if source.name_with_split(data.inputs[0]) else None
    files = [file for file in array_files(path) if is_named_for(file, split)]
    if len(files) > 1:
        raise InputError(f"{path}: both {files[0].name} and {files[1].name} could be the {split} split")
    return ArraySource(ArrayFile(files[0]), split) if files else None


def whole_file(data: Data, wanted: str) -> ArraySource:
    """The data's only file, where nothing is named for the split `wanted`. A folder is refused."""
    path = data.path()
    if path.is_dir():
        raise InputError(f"{path} has no {wanted} split: expected a file such as {wanted}.npz, .mat or .h5 in it")
    return ArraySource(ArrayFile(path))


def read_split(data: Data, split: str) -> Split:
    """`train`, `valid`, `test`, or `all` of a file without splits.

    A file without splits gives a tenth each to `valid` and `test`, and without `valid` a tenth of `train` is
    held out. The same rows are drawn every time.
    """
    if split == "all":
        return _read(data, whole_file(data, split))
    own = locate(data, split)
    if own and (split != "train" or locate(data, "valid")):
        return _read(data, own)
    return random_split(data, split)


def random_split(data: Data, split: str) -> Split:
    """The split as a fixed random share of the training samples, or of a file without splits."""
    train = locate(data, "train")
    if train and split == "test":
        raise InputError(f"{data.data_path} has no test split; pass --split valid, or another --data_path")
    whole = _read(data, train or whole_file(data, split))
    if len(whole) < 4:
        raise InputError(f"{whole.where}: {len(whole)} samples are too few to hold some out")
    # The legacy generator's stream is frozen, so a model's test rows stay the same under a later NumPy.
    order = np.random.RandomState(0).permutation(len(whole))
    tenth = max(1, len(whole) // 10)
    valid, test, rest = np.split(order, [tenth, tenth if train else 2 * tenth])
    return whole.take(np.sort({"train": rest, "valid": valid, "test": test}[split]))


def require_equal_samples(arrays: dict[str, np.ndarray], where: str) -> None:
    if len({len(array) for array in arrays.values()}) > 1:
        raise InputError(
            f"{where}: the arrays differ in their numbers of samples: {describe(arrays)}; "
            "check --samples_axis if the samples are on another axis"
        )


def _read(data: Data, source: ArraySource) -> Split:
    where = str(source.file.path)

    def read_samples(entries: list[str], flag: str) -> dict[str, np.ndarray]:
        return {name: samples_first(array, data.samples_axis) for name, array in source.read(entries, flag).items()}

    inputs = read_samples(data.inputs, "inputs")
    outputs = read_samples(data.outputs, "outputs")
    require_equal_samples(inputs | outputs, where)
    points, fields = fields_on_points(outputs, source.read(data.points, "points"), where)
    stacked = np.stack(list(fields.values()), axis=2)
    return Split(inputs=inputs, outputs=stacked, points=points, fields=list(fields), where=where)
