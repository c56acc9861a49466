"""The files of one run, read as frames."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion import tables, vtk
from gns_kan.data.conversion.frame import Frame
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
_PIECE = re.compile(r"-(?P<rank>\d{1,5})_(?P<ranks>\d{1,5})(?=-\d+\.(h5|vtp)$|\.h5$)")
"""Under MPI, CB-Geo MPM writes particles-0_2-0100.h5 and particles-1_2-0100.h5, or once particles0100-0_2.h5."""


class Series(NamedTuple):
    """The files of one trajectory, in order, each with the number in its name."""

    name: str
    files: list[tuple[float | None, Path]]
    """One of the ranks' pieces of a frame stands for all of them."""

    def frames(self, material: Collection[str]) -> Iterator[Frame]:
        for number, path in self.files:
            if len(paths := pieces(path)) > 1:
                yield replace(_joined(paths, material), number=number)
                continue
            frames = _read(path, material)
            if (first := next(frames, None)) is None:
                raise InputError(f"{path}: holds no frames")
            yield first if first.number is not None else replace(first, number=number)
            yield from frames


def reader_of(path: Path) -> Reader | None:
    return next((reader for pattern, reader in _READERS.items() if re.search(pattern, path.name.lower())), None)


def pieces(path: Path) -> list[Path]:
    """The files that all the ranks wrote of the frame that `path` is a piece of, or else just `path`."""
    piece = _PIECE.search(path.name)
    if not piece or int(piece["rank"]) >= int(piece["ranks"]):
        return [path]
    names = (_PIECE.sub(f"-{rank}_{piece['ranks']}", path.name) for rank in range(int(piece["ranks"])))
    return [path.with_name(name) for name in names]


def name_without_rank(path: Path) -> str:
    return _PIECE.sub("", path.name) if len(pieces(path)) > 1 else path.name


def _read(path: Path, material: Collection[str]) -> Iterator[Frame]:
    try:
        yield from (reader_of(path) or tables.read_csv)(path, material)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as that") from None
    except (ValueError, KeyError, IndexError, OSError, EOFError) as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}") from None


def _joined(paths: Sequence[Path], material: Collection[str]) -> Frame:
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path}: is missing, and its frame needs the pieces of all {len(paths)} ranks")
    frames = [next(_read(path, material)) for path in paths]
    frames = [frame for frame in frames if len(frame.columns["x"])] or frames  # a rank may have no particles
    first = frames[0]
    for frame in frames:
        if odd := set(frame.columns) ^ set(first.columns):
            raise InputError(f"only one of {first.name} and {frame.name} has the column {min(odd)}")
    columns = {role: np.concatenate([frame.columns[role] for frame in frames]) for role in first.columns}
    return replace(first, columns=columns)
