"""Finding a split's arrays by their names, in a folder or in one file."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deeponet.data.arrays import SUFFIXES, ArrayFile
from deeponet.data.formats import TORCH_SUFFIXES, npy_files
from deeponet.data.settings import Data
from gns_kan.runtime.errors import InputError

SPELLINGS = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "vali", "validate"),
    "test": ("test", "testing"),
}
RUN_FILES = "model.pt", "train_state.pt"
"""These are no data, though a run may be saved in the data's folder."""
DEEPXDE_FLAGS = {
    r"X/1": "--inputs X/0 --points X/1 --outputs y",
    r"X_(train|test)1": "--inputs 'X_{split}0' --points 'X_{split}1' --outputs y",
}
"""A name that DeepXDE's files have, and the flags that read those files."""


@dataclass(frozen=True)
class ArraySource:
    """A file, and the split whose name its arrays may carry."""

    file: ArrayFile
    split: str | None = None

    def name_with_split(self, entry: str) -> str | None:
        """The name of the entry's array for this split, such as `f_train` for `f`, if the file has one."""
        return self._find_with_split(self._label_and_array(entry)[1])

    def stored_name(self, entry: str) -> str | None:
        """The name in the file of the array that an entry of --inputs, --outputs or --points means."""
        return self.name_with_split(entry) or self._find(self._label_and_array(entry)[1])

    def read(self, entries: list[str], flag: str, samples_axis: str = "first") -> dict[str, np.ndarray]:
        """The arrays by their labels."""
        arrays = {}
        for entry in entries:
            label, name = self._label_and_array(entry)
            stored = self.stored_name(entry)
            if stored is None:
                raise InputError(f"{self.file.path} has no array {name!r}; set --{flag}. {self._contents()}")
            if label in arrays:
                raise InputError(f"--{flag} names {label} twice")
            arrays[label] = self.file.read(stored, samples_axis, ragged=flag != "inputs")
        return arrays

    def _contents(self) -> str:
        names = self.file.names
        held = f"It holds {', '.join(names[:30]) or 'nothing'}"
        for pattern, flags in DEEPXDE_FLAGS.items():
            if any(re.fullmatch(pattern, name) for name in names):
                return f"{held}. For DeepXDE's files, pass {flags}"
        return held

    def _find(self, name: str) -> str | None:
        """`f` also finds `data/f`, if only one struct or group has an `f` and it is not named for a split."""
        if name in self.file.names:
            return name
        nested = [stored for stored in self.file.names if stored.endswith(f"/{name}")]
        if len(nested) == 1 and not any(_names_split(nested[0].removesuffix(name), split) for split in SPELLINGS):
            return nested[0]
        return None

    def _find_with_split(self, name: str) -> str | None:
        patterns = name, f"{name}_{{split}}", f"{{split}}_{name}", f"{{split}}/{name}"
        words = SPELLINGS[self.split] if self.split else ()
        names = [pattern.replace("{split}", word) for pattern in patterns for word in words if "{split}" in pattern]
        return next(filter(None, map(self._find, names)), None)

    def _label_and_array(self, entry: str) -> tuple[str, str]:
        """An entry is `ARRAY` or `LABEL=ARRAY`. An array's own name may have "=" in it too."""
        label = array = entry
        if "=" in entry and not self._find(entry) and not self._find_with_split(entry):
            label, array = entry.split("=", 1)
        return label.replace("{split}", ""), array


def array_files(folder: Path) -> list[Path]:
    """The files that can each hold a whole split, which a .npy file cannot."""
    files = [file for file in sorted(folder.iterdir()) if not file.name.startswith(".") and file.name not in RUN_FILES]
    return [file for file in files if file.suffix.lower() in SUFFIXES and file.suffix.lower() != ".npy"]


def is_named_for(file: Path, split: str) -> bool:
    return _names_split(file.stem, split)


def _names_split(text: str, split: str) -> bool:
    return any(word in SPELLINGS[split] for word in re.findall("[a-z]+", text.lower()))


def has_split_files(path: Path) -> bool:
    """Whether it is a folder with a file for each split. A folder of .npy files counts as one file instead."""
    if not path.is_dir():
        return False
    return not npy_files(path) or any(is_named_for(file, split) for file in array_files(path) for split in SPELLINGS)


def locate(data: Data, split: str) -> ArraySource | None:
    """The source of `split`, if the data has a file or arrays of their own for it."""
    path = data.path()
    if not has_split_files(path):
        source = ArraySource(ArrayFile(path), split)
        return source if source.name_with_split(data.inputs[0]) else None
    files = [file for file in array_files(path) if is_named_for(file, split)]
    files = [file for file in files if file.suffix.lower() not in TORCH_SUFFIXES] or files  # a .pt may be a model
    if len(files) > 1:
        raise InputError(f"{path}: both {files[0].name} and {files[1].name} could be the {split} split")
    return ArraySource(ArrayFile(files[0]), split) if files else None


def whole_file(data: Data, wanted: str) -> ArraySource:
    """The data's only file, where nothing is named for the split `wanted`."""
    path = data.path()
    if has_split_files(path):
        files = array_files(path)
        advice = f"pass one file, such as --data_path {files[0]}" if files else "it holds no file of arrays"
        raise InputError(f"{path} has no {wanted} split, such as a file {wanted}.npz; {advice}")
    return ArraySource(ArrayFile(path))


def has_points(data: Data) -> bool:
    """Whether the training data has the arrays of --points, and they are not its inputs or outputs."""
    source = locate(data, "train") or whole_file(data, "train")
    taken = {None, *map(source.stored_name, [*data.inputs, *data.outputs])}
    return not any(source.stored_name(entry) in taken for entry in data.points)
