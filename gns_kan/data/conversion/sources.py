"""What the paths that a user names hold: datasets, files of trajectories, or series of frames."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import h5py

from gns_kan.data.conversion import tables, vtk
from gns_kan.data.conversion.frame import Frame
from gns_kan.data.dataset import SPLITS, SUFFIXES
from gns_kan.data.formats.hdf5 import natural_order
from gns_kan.runtime.errors import InputError, first_line

Reader = Callable[[Path, Collection[str]], Iterator[Frame]]

_READERS: dict[str, Reader] = {
    r"\.pvd$": vtk.read_pvd,
    r"\.(p?vt[pu]|vtk)$": vtk.read_vtk,
    r"\.(csv|tsv)$": tables.read_csv,
    r"\.npy$": tables.read_array,
    r"\.(h5|hdf5)$": tables.read_cbgeo,
    r"\.(dump|lammpstrj|liggghts|atom)(\.\d+)?(\.gz)?$|^dump": tables.read_dump,
}


class Series(NamedTuple):
    """The files of one trajectory, in order, each with the number in its name."""

    name: str
    files: list[tuple[float | None, Path]]

    def frames(self, material: Collection[str]) -> Iterator[Frame]:
        for number, path in self.files:
            try:
                frames = (_reader(path) or tables.read_csv)(path, material)
                if (first := next(frames, None)) is None:
                    raise InputError(f"{path}: holds no frames")
                yield first if first.number is not None else replace(first, number=number)
                yield from frames
            except InputError:
                raise
            except UnicodeError:
                raise InputError(f"{path}: is not UTF-8 text; save it as that") from None
            except (ValueError, KeyError, IndexError, OSError, EOFError) as error:
                raise InputError(f"{path}: cannot be read: {first_line(error)}") from None


def resolve(sources: Sequence[str]) -> list[Path | Series]:
    """A path is a dataset's folder, or a file of trajectories."""
    found: list[Path | Series] = []
    loose: dict[Path, list[Path]] = defaultdict(list)  # as a shell expands a pattern
    for source in sources:
        path = Path(source).expanduser()
        if path.is_file():
            loose[path.parent].append(path)
        elif path.is_dir():
            found += _in_folder(path)
        elif matches := [Path(match) for match in sorted(glob.glob(str(path)), key=natural_order)]:  # noqa: PTH207
            found += resolve([str(match) for match in matches])
        else:
            raise InputError(f"{source}: no such file or folder")
    return found + [each for files in loose.values() for each in _in_files(files)]


def _in_folder(folder: Path, nested: bool = False) -> list[Path | Series]:
    entries = sorted((each for each in folder.iterdir() if each.name[0] != "."), key=lambda p: natural_order(p.name))
    if any(entry.stem in SPLITS and entry.suffix in SUFFIXES for entry in entries):
        return [folder]
    files = [entry for entry in entries if entry.is_file() and (_reader(entry) or entry.suffix in SUFFIXES)]
    files = [file for file in files if file.suffix.lower() == ".pvd"] or files
    found = _in_files(files) if files else []
    if not files and not nested:
        found = [each for entry in entries if entry.is_dir() for each in _in_folder(entry, nested=True)]
    if not found and not nested:
        raise InputError(f"{folder}: holds no dataset, and no frames (.csv, .dump, .h5, .npy, .vtk, .vtp, .vtu, .pvd)")
    return found


def _in_files(files: list[Path]) -> list[Path | Series]:
    """Files of one folder: each a trajectory or more, or else all the frames of one."""
    files = sorted(set(files), key=lambda file: natural_order(file.name))
    if all(map(_holds_trajectories, files)):
        return list(files)
    for file in files:
        if not _reader(file) and file.suffix.lower() not in (".txt", ".dat"):
            raise InputError(f"{file}: not a known kind of frame file; name the others with a pattern")
    alone = [Series(str(file), [(None, file)]) for file in files]
    if len(files) == 1 or len(list(islice(alone[0].frames([]), 2))) > 1:
        return list(alone)
    for number in (r"\d+", r"\d+\.\d+"):
        parts = [re.fullmatch(rf"(.*?)({number})(\D*)", re.sub(r"\.h(df)?5$", "", file.name)) for file in files]
        patterns = sorted(
            {f"{part[1]}*{part[3]}" if part else file.name for part, file in zip(parts, files, strict=True)}
        )
        if len(patterns) == 1:
            return [
                Series(str(files[0].parent), sorted((float(p[2]), f) for p, f in zip(parts, files, strict=True) if p))
            ]
        if number == r"\d+":
            kinds = patterns
    raise InputError(
        f"{files[0].parent}: the frame files are of several series ({', '.join(kinds[:4])}); "
        f"name each one that you want by a quoted pattern, such as '{files[0].parent / kinds[0]}*'".replace("**", "*")
    )


def _reader(path: Path) -> Reader | None:
    return next((reader for pattern, reader in _READERS.items() if re.search(pattern, path.name.lower())), None)


def _holds_trajectories(path: Path) -> bool:
    if path.suffix not in (".h5", ".hdf5"):
        return path.suffix in SUFFIXES
    try:
        with h5py.File(path, "r", locking=False) as file:
            return "table" not in file
    except OSError as error:
        raise InputError(f"{path}: cannot be read as HDF5: {first_line(error)}") from None
