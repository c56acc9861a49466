"""Whether files are frames, and of which series, from a look into one of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gns_kan.data.conversion.finding.frame_files import Unparsed, frames_in
from gns_kan.data.conversion.finding.numbering import by_frame_number, cbgeo_pieces
from gns_kan.data.conversion.finding.series import FileSet, Piece, Series
from gns_kan.data.conversion.readers import Read
from gns_kan.data.conversion.readers.vtk import listed_frames, read_vtk
from gns_kan.data.conversion.tables.columns import ColumnPicker
from gns_kan.data.conversion.tables.table import CutShort, NoPositions
from gns_kan.runtime.errors import InputError


def listed_series(path: Path, picker: ColumnPicker) -> Series:
    """Of a .pvd file, whose frames count from 0."""
    frames = listed_frames(path)
    labels = list(dict.fromkeys(label for _, parts in frames for label in parts))
    is_mesh = {label: _is_mesh(next(parts[label] for _, parts in frames if label in parts), picker) for label in labels}
    labels = [label for label in labels if not is_mesh[label]] or labels
    sets = [
        FileSet({label: Piece(parts[label], read_vtk) for label in labels if label in parts}, number, time)
        for number, (time, parts) in enumerate(frames)
    ]
    return Series(str(path), [files for files in sets if files.pieces], is_numbered=True, is_mesh=all(is_mesh.values()))


def _is_mesh(path: Path, picker: ColumnPicker) -> bool:
    try:
        return next(frames_in(path, read_vtk, picker)).is_mesh
    except NoPositions:
        return True
    except InputError:  # which is raised again if that frame is needed
        return False


def series_in(files: Sequence[Path], read: Read, picker: ColumnPicker, may_be_lone: bool) -> list[Series]:
    """Of files that differ only in their numbers: a series for each if they hold many frames, or else those they make.

    A numbered series is named by its pattern. Raises `NoPositions` if the files are no run of particles, as a lone
    frame is not unless it `may_be_lone`.
    """
    files = list(dict.fromkeys(cbgeo_pieces(file)[0] for file in files))
    sample, step, has_several, is_mesh = _look(files, read, picker)
    if has_several:
        return [replace(Series.of_file(file, read), is_mesh=is_mesh) for file in files]
    series = []
    for pattern, by_number in by_frame_number(files).items():
        sets = [
            FileSet({f"rank {rank}": Piece(path, read) for rank, path in enumerate(cbgeo_pieces(file))}, number)
            for number, file in sorted(by_number.items())
        ]
        is_numbered = step is None or any(number == step and file == sample for number, file in by_number.items())
        series.append(Series(str(files[0].parent / pattern), sets, is_numbered, is_mesh=is_mesh))
    if any(one.is_numbered for one in series):
        series = [replace(one, is_numbered=True) for one in series]
    if runs := [one for one in series if len(one.sets) > 1]:
        return runs
    if may_be_lone:
        return [replace(Series.of_file(file, read), is_still=True) for file in files]
    raise NoPositions(
        f"{files[0]}: has 1 frame, expected 3 or more; if a column tells its frames apart, pass --columns time=NAME"
    )


def _look(files: Sequence[Path], read: Read, picker: ColumnPicker) -> tuple[Path, float | None, bool, bool]:
    """One of the files, its first step, whether it has more frames, and whether it is a mesh.

    A damaged file says nothing of the others, so up to three are tried.
    """
    errors = []
    for file in dict.fromkeys([files[0], files[len(files) // 2], files[-1]]):
        frames = frames_in(file, read, picker)
        try:
            first = next(frames)
            return file, first.step, _holds_more(first, frames), first.is_mesh
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _holds_more(first: Unparsed, others: Iterator[Unparsed]) -> bool:
    """Raises what is wrong with the `first` frame, unless --frames can pass over that to the `others`."""
    error = None
    try:
        first.parse()
    except NoPositions:
        raise
    except InputError as found:
        error = found
    try:
        has_more = next(others, None) is not None
    except CutShort:
        has_more = True
    if error and not has_more:
        raise error
    return has_more
