"""What the paths that a user names hold: datasets, files of trajectories, or series of frames."""

import glob
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gns_kan.data.conversion.finding.grouping import whole_runs
from gns_kan.data.conversion.finding.numbering import cbgeo_pieces, namesakes
from gns_kan.data.conversion.finding.recognition import listed_series, series_in
from gns_kan.data.conversion.finding.relations import without_copies
from gns_kan.data.conversion.finding.series import Series
from gns_kan.data.conversion.readers import Read, known_files, reader_of
from gns_kan.data.conversion.readers.text import read_text
from gns_kan.data.conversion.readers.vtk import listed_files
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.tables.columns import ColumnPicker, ColumnRequest
from gns_kan.data.conversion.tables.table import NoPositions
from gns_kan.data.dataset import SPLITS, SUFFIXES, split_file
from gns_kan.data.formats.hdf5 import natural_order
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

Source = Path | Series
"""A path is a dataset's folder, or a file of trajectories."""


def resolve(settings: Conversion, tables: Sequence[Path]) -> list[Source]:
    """All that the sources hold, but for what --skip names. Logs the files that are left out, but for `tables`."""
    search = _Search(settings)
    found = search.named(settings.sources)
    if not found:
        raise InputError(f"--skip leaves nothing of {' '.join(settings.sources)}")
    sources: list[Source] = [source for source in found if isinstance(source, Path)]
    series = [source for source in found if isinstance(source, Series)]
    if sources or not all(one.is_mesh for one in series):
        series = [one for one in series if not one.is_mesh]
    sources += whole_runs(series, search.picker, settings.join, search.unsettled)
    used = search.lists | {file.resolve() for source in sources for file in _files_of(source)}
    used |= {table.resolve() for table in tables}
    if unused := [path for path in search.seen if path.resolve() not in used]:
        log.info("Files not used: %s", _summary(unused))
    return sources


class _Search:
    """Keeps account of the files that it comes across."""

    def __init__(self, settings: Conversion) -> None:
        self.skip = [pattern for pattern in settings.skip or [] if Path(pattern).parts]
        self.picker = ColumnPicker(ColumnRequest(named=settings.named_columns, skip=settings.skip or []))
        self.join = settings.join
        self.seen: list[Path] = []
        self.lists: set[Path] = set()
        """The folders that have been searched, and the files that list others, resolved."""
        self.listed: set[Path] = set()
        """The files that those list."""
        self.passed_over: list[InputError] = []
        """Why files that looked like frames were not."""
        self.unsettled: dict[Path, int] = {}
        """By its first file, a mark for each numbered series. Those that were found together have the same."""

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
                found += [] if path.resolve() in self.lists else self._required(path, self._in_folder(path))
            elif matches := sorted(glob.glob(str(path)), key=natural_order):  # noqa: PTH207
                found += self.named(matches)
            else:
                raise InputError(f"{name}: no such file or folder")
        for folder, files in loose.items():
            sources = self._required(files[0], self._in_files(files, are_named=True))
            self.seen += files
            if any(isinstance(source, Series) and len(source.sets) > 1 for source in sources):
                beside = namesakes(entry for entry in folder.iterdir() if entry.is_file())
                self.seen += [file for group in beside if reader_of(group[0]) for file in group]
            found += sources
        return found

    def _required(self, path: Path, found: list[Source]) -> list[Source]:
        causes = self.passed_over
        self.passed_over = []
        if not found:
            unknown = InputError(f"{path}: holds no dataset, and no frames of a known kind: dumps, {known_files()}")
            raise causes[0] if causes else unknown
        return found

    def _in_folder(self, folder: Path) -> list[Source]:
        """Its own run or dataset, and those of its folders at any depth."""
        if folder.resolve() in self.lists:  # reached again, by a link
            return []
        self.lists.add(folder.resolve())
        entries = sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name))
        self.seen += entries
        if any(split_file(folder, split) for split in SPLITS):
            return [folder]
        entries = [entry for entry in entries if entry.name[0] != "." and not self._skipped(entry)]
        found = self._in_files([entry for entry in entries if entry.is_file()], are_named=False)
        return found + [source for entry in entries if entry.is_dir() for source in self._in_folder(entry)]

    def _in_files(self, files: list[Path], are_named: bool) -> list[Source]:
        """Files of one folder. Where some are frames, the others are passed over."""
        lists = [file for file in files if file.suffix.lower() == ".pvd"]
        self.lists.update(file.resolve() for file in lists)
        self.listed.update(path.resolve() for file in files for path in listed_files(file))
        series = [listed_series(file, self.picker) for file in lists]
        files = [] if lists and not are_named else [file for file in files if file not in lists]
        stored: list[Source] = []
        damaged: list[InputError] = []
        for group in namesakes(file for file in files if not self.listed or file.resolve() not in self.listed):
            read = _reader(group, are_named)
            if not read:
                stored += [file for file in group if file.suffix in SUFFIXES]
                continue
            try:
                series += series_in(group, read, self.picker, may_be_lone=are_named and self.join)
            except NoPositions as error:
                self.passed_over.insert(0 if len(group) > 2 else len(self.passed_over), error)
            except InputError as error:
                if len(group) > 1:
                    raise
                damaged.append(error)
        if damaged and not any(len(one.sets) > 1 for one in series):  # it may be a run, which must not be lost
            raise damaged[0]
        series = without_copies([one for one in series if not one.is_mesh] or series, self.picker)
        numbered = [one for one in series if len(one.sets) > 1 and "*" in one.name]
        self.unsettled |= dict.fromkeys((one.first_file for one in numbered), len(self.unsettled))
        return [*series, *([] if numbered else stored)]

    def _skipped(self, path: Path) -> bool:
        return any(path.match(pattern) for pattern in self.skip)


def _reader(group: Sequence[Path], are_named: bool) -> Read | None:
    """A log may end in .txt, so such files are frames only if they are named."""
    is_text = are_named and group[0].suffix.lower() in (".txt", ".dat", ".xyz")
    return reader_of(group[len(group) // 2]) or (read_text if is_text else None)


def _files_of(source: Source) -> list[Path]:
    if isinstance(source, Series):
        return [file for path in source.files for file in (*cbgeo_pieces(path), *listed_files(path))]
    if source.is_dir():
        return [source / "metadata.json", *filter(None, (split_file(source, split) for split in SPLITS))]
    return [source, source.parent / "metadata.json"]


def _summary(paths: Iterable[Path]) -> str:
    names: list[str] = []
    for group in namesakes(paths):
        names += map(str, group) if len(group) <= 3 else [f"{group[0]} to {group[-1]} ({len(group):,} files)"]
    return ", ".join(names[:40]) + (f", and {len(names) - 40:,} more" if len(names) > 40 else "")
