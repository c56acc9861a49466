"""Which number in the names of a solver's files counts the frames."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gns_kan.data.formats.hdf5 import natural_order

_CBGEO_RANK = re.compile(r"-(?P<rank>\d{1,5})_(?P<ranks>\d{1,5})(?=-\d+\.(h5|vtp)$|\.h5$)")
"""Under MPI, CB-Geo MPM writes particles-0_2-0100.h5 and particles-1_2-0100.h5, or once particles0100-0_2.h5."""


def namesakes(paths: Iterable[Path]) -> list[list[Path]]:
    """Paths that differ only in their numbers go together, in their natural order."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        groups[re.sub(r"\d+(\.\d+)*", "*", str(path))].append(path)
    return [sorted(group, key=lambda path: natural_order(str(path))) for group in groups.values()]


def by_frame_number(files: Sequence[Path]) -> dict[str, dict[float, Path]]:
    """Of `namesakes`: for each pattern, with a * for the frame's number, the files by that number."""
    texts = [re.split(r"(\d+)", file.name) for file in files]
    decimals = [re.split(r"(\d+(?:\.\d+)?)", file.name) for file in files]
    ways = [way for way in (texts, decimals) if len(set(map(len, way))) == 1]
    choices = [(way, place) for way in ways for place in range(1, len(way[0]), 2)]
    if not choices:
        return {file.name: {0: file} for file in files}
    way, place = max(choices, key=lambda choice: _likelihood(choice[0], choice[1], choice[0] is texts))
    series: dict[str, dict[float, Path]] = defaultdict(dict)
    is_one = len({float(parts[place]) for parts in way}) == len(files)
    for parts, file in zip(way, files, strict=True):
        named = way[0] if is_one else parts
        series["".join([*named[:place], "*", *named[place + 1 :]])][float(parts[place])] = file
    return series


def _likelihood(way: Sequence[Sequence[str]], place: int, is_whole: bool) -> tuple[int, ...]:
    """That the number at this `place` of the names is the frame's, and not a rank's, a run's or a part of a time.

    `way` has each name's parts, split at whole numbers or at decimal ones. The result's items are signs of it, the
    strongest first.
    """
    words = [parts[place] for parts in way]
    values = np.unique([float(word) for word in words])
    gaps = np.diff(values)
    is_even = len(values) > 2 and np.isclose(gaps, np.median(gaps)).mean() > 0.9
    is_distinct = len(values) == len(words)
    counts_up = len(values) > 1 and values[0] <= 1 and gaps.max() == 1  # as ranks do
    is_padded = any(word.startswith("0") and word[1:2].isdigit() for word in words)
    others = {tuple(parts[:place]) + tuple(parts[place + 1 :]) for parts in way}
    fills_a_grid = len(others) * len(values) < 1.5 * len(words)
    return (
        len(values) > 1,
        is_even and is_distinct,
        fills_a_grid and is_whole and len(others) > 1 and len(values) > 2,
        is_distinct,
        is_even,
        not counts_up,
        is_padded,
        is_whole,
        place,
    )


def cbgeo_pieces(path: Path) -> list[Path]:
    """The files that all the ranks wrote of the frame that `path` is a piece of, or else just `path`."""
    piece = _CBGEO_RANK.search(path.name)
    if not piece or int(piece["rank"]) >= int(piece["ranks"]):
        return [path]
    names = (_CBGEO_RANK.sub(f"-{rank}_{piece['ranks']}", path.name) for rank in range(int(piece["ranks"])))
    return [path.with_name(name) for name in names]
