"""What the paths that a user names hold: datasets, files of trajectories, or series of frames."""

import glob
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path

import h5py

from gns_kan.data.conversion.frame import NoPositions
from gns_kan.data.conversion.series import Series, name_without_rank, pieces, reader_of
from gns_kan.data.conversion.vtk import listed_files
from gns_kan.data.dataset import SPLITS, SUFFIXES, split_file
from gns_kan.data.formats.hdf5 import natural_order
from gns_kan.runtime.errors import InputError, first_line

log = logging.getLogger(__name__)

Source = Path | Series
"""A path is a dataset's folder, or a file of trajectories."""


def resolve(names: Sequence[str], skip: Collection[str] = ()) -> list[Source]:
    """All that the paths and patterns in `names` hold, but for those in `skip`. Logs the files that are left out."""
    search = _Search(skip)
    found = search.named(names)
    if not found:
        raise InputError(f"--skip leaves nothing of {' '.join(names)}")
    if unused := [path for path in search.seen if path.resolve() not in search.used]:
        log.info("Files not used: %s", _summary(unused))
    return found


class _Search:
    """Keeps account of the files that it comes across."""

    def __init__(self, skip: Collection[str]) -> None:
        self.skip = [pattern for pattern in skip if Path(pattern).parts]
        self.seen: list[Path] = []
        self.used: set[Path] = set()
        """Resolved files, and the folders that have been searched."""
        self.passed_over: list[InputError] = []
        """Why files that looked like frames were not."""

    def named(self, names: Sequence[str]) -> list[Source]:
        found: list[Source] = []
        loose: dict[Path, list[Path]] = defaultdict(list)  # as a shell expands a pattern
        for name in names:
            path = Path(name).expanduser()
            if self._skipped(path):
                self.seen.append(path)
            elif path.is_file():
                loose[path.parent].append(path)
            elif path.is_dir():
                found += self._named_folder(path)
            elif matches := sorted(glob.glob(str(path)), key=natural_order):  # noqa: PTH207
                found += self.named(matches)
            else:
                raise InputError(f"{name}: no such file or folder")
        for folder, files in loose.items():
            sources = _in_files(files)
            found += self._use(sources)
            if any(isinstance(source, Series) and len(source.files) > 1 for source in sources):
                self.seen += [entry for entry in folder.iterdir() if entry.is_file() and reader_of(entry)]
        return found

    def _named_folder(self, folder: Path) -> list[Source]:
        if folder.resolve() in self.used:
            return []
        self.passed_over.clear()
        if found := self._in_folder(folder):
            return found
        if self.passed_over:
            raise self.passed_over[0]
        raise InputError(f"{folder}: holds no dataset, and no frames (.csv, .dump, .h5, .npy, .vtk, .vtp, .vtu, .pvd)")

    def _in_folder(self, folder: Path) -> list[Source]:
        """Its own run or dataset, and those of its folders at any depth."""
        if folder.resolve() in self.used:  # reached again, by a link
            return []
        self.used.add(folder.resolve())
        entries = sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name))
        self.seen += entries
        if any(split_file(folder, split) for split in SPLITS):
            return self._use([folder])
        entries = [entry for entry in entries if entry.name[0] != "." and not self._skipped(entry)]
        found = self._use(self._own_files([entry for entry in entries if entry.is_file()]))
        return found + [source for entry in entries if entry.is_dir() for source in self._in_folder(entry)]

    def _own_files(self, files: list[Path]) -> list[Source]:
        files = [file for file in files if reader_of(file) or file.suffix in SUFFIXES]
        files = [file for file in files if file.suffix.lower() == ".pvd"] or files
        listed = {path.resolve() for file in files for path in listed_files(file)}
        files = [file for file in files if file.resolve() not in listed and file.resolve() not in self.used]
        files = [file for group in _by_pattern(files).values() for file in group if self._may_be_a_run(file, group)]
        if len(files) == 1 and not _holds_trajectories(files[0]) and not _has_several_frames(files[0]):
            self.passed_over.append(InputError(f"{files[0]}: has 1 frame, expected 3 or more"))  # such as a mesh
            return []
        return _in_files(files) if files else []

    def _may_be_a_run(self, file: Path, namesakes: Sequence[Path]) -> bool:
        """False for a table without positions, such as a list of the runs, unless it is one of a numbered series."""
        if len(namesakes) > 1 or file.suffix.lower() not in (".csv", ".tsv"):
            return True
        try:
            _has_several_frames(file)
        except NoPositions as error:
            self.passed_over.append(error)
            return False
        return True

    def _skipped(self, path: Path) -> bool:
        return any(path.match(pattern) for pattern in self.skip)

    def _use(self, sources: list[Source]) -> list[Source]:
        for source in sources:
            if isinstance(source, Series):
                files = [file for _, path in source.files for file in (*pieces(path), *listed_files(path))]
            elif source.is_dir():
                files = [source / "metadata.json", *filter(None, (split_file(source, split) for split in SPLITS))]
            else:
                files = [source, source.parent / "metadata.json"]
            self.used.update(file.resolve() for file in files)
        return sources


def _in_files(files: list[Path]) -> list[Source]:
    """Files of one folder: each a trajectory or more, or else all the frames of one."""
    files = sorted(set(files), key=lambda file: natural_order(file.name))
    if all(map(_holds_trajectories, files)):
        return list(files)
    for file in files:
        if not reader_of(file) and file.suffix.lower() not in (".txt", ".dat"):
            raise InputError(f"{file}: not a known kind of frame file; name the others with a pattern")
    files = list({pieces(file)[0]: file for file in reversed(files)}.values())[::-1]  # one piece of each frame
    if len(files) == 1 or _has_several_frames(files[0]):
        return [Series(str(file), [(None, file)]) for file in files]
    stems = [re.sub(r"\.h(df)?5$", "", name_without_rank(file)) for file in files]
    for number in (r"\d+", r"\d+\.\d+"):
        parts = [re.fullmatch(rf"(.*?)({number})(\D*)", stem) for stem in stems]
        patterns = sorted(
            {f"{part[1]}*{part[3]}" if part else file.name for part, file in zip(parts, files, strict=True)}
        )
        if len(patterns) == 1:
            return [
                Series(str(files[0].parent), sorted((float(p[2]), f) for p, f in zip(parts, files, strict=True) if p))
            ]
        if number == r"\d+":
            kinds = patterns
    example = files[0].parent / re.sub(r"-?\*+", "*", f"{kinds[0]}*")
    raise InputError(
        f"{files[0].parent}: the frame files are of several series ({', '.join(kinds[:4])}); "
        f"name each one that you want by a quoted pattern, such as '{example}', or the others with --skip"
    )


def _has_several_frames(file: Path) -> bool:
    return len(list(islice(Series(str(file), [(None, file)]).frames([]), 2))) > 1


def _holds_trajectories(path: Path) -> bool:
    if path.suffix not in (".h5", ".hdf5"):
        return path.suffix in SUFFIXES
    try:
        with h5py.File(path, "r", locking=False) as file:
            return "table" not in file
    except OSError as error:
        raise InputError(f"{path}: cannot be read as HDF5: {first_line(error)}") from None


def _by_pattern(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Paths that differ only in their numbers go together."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        groups[re.sub(r"\d+", "*", str(path))].append(path)
    return groups


def _summary(paths: Iterable[Path]) -> str:
    names: list[str] = []
    for group in _by_pattern(paths).values():
        group.sort(key=lambda path: natural_order(str(path)))
        names += map(str, group) if len(group) <= 3 else [f"{group[0]} to {group[-1]} ({len(group):,} files)"]
    return ", ".join(names)
