"""From all the series that a search has found to whole runs."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gns_kan.data.conversion.finding.relations import are_pieces, chained, differ_in_words, joined
from gns_kan.data.conversion.finding.series import Series
from gns_kan.data.conversion.tables.columns import ColumnPicker
from gns_kan.runtime.errors import InputError

Combine = Callable[[Sequence[Series]], Series | None]
"""Makes one series of several, if they belong together."""

MOST_NUMBERS = 3
"""Of the numbers in a path, so many of the last may be a rank's or a restart's."""


def whole_runs(series: list[Series], picker: ColumnPicker, join: bool, unsettled: Mapping[Path, int]) -> list[Series]:
    """`unsettled` has the first file of each numbered series. Those with the same value were not named apart."""

    def as_pieces(group: Sequence[Series]) -> Series | None:
        return joined(group, differ_in_words(group)) if are_pieces(group, picker) else None

    def as_restarts(group: Sequence[Series]) -> Series | None:
        is_one_folder = len(set(map(_folder, group))) == 1
        return chained(group, picker) if is_one_folder and all(len(one.sets) == 1 for one in group) else None

    for combine in (as_pieces, as_restarts):
        for place in range(MOST_NUMBERS):
            series = _combined(series, partial(_without_number, place=place), combine)
        series = _combined(series, _folder, combine)
    if join:
        has_several = len(set(map(_folder, series))) < len(series)
        key = _folder if has_several else lambda one: _folder(one).absolute().parent
        series = _combined(series, key, partial(joined, has_phases=True))
    _combined(series, lambda one: unsettled.get(one.first_file, one.first_file), _refuse)
    counts = Counter(map(_folder, series))
    is_alone = [counts[_folder(one)] == 1 and "*" in one.name for one in series]
    return [replace(one, name=str(_folder(one))) if alone else one for one, alone in zip(series, is_alone, strict=True)]


def _combined(series: Sequence[Series], key: Callable[[Series], Hashable], combine: Combine) -> list[Series]:
    """Tries to `combine` those that have the same `key`. The order stays."""
    groups: dict[Hashable, list[Series]] = defaultdict(list)
    for one in series:
        groups[key(one)].append(one)
    wholes = {name: combine(group) for name, group in groups.items() if len(group) > 1}
    results = []
    for one in series:
        whole = wholes.get(key(one))
        if not whole or one is groups[key(one)][0]:
            results.append(whole or one)
    return results


def _folder(series: Series) -> Path:
    return Path(series.name).parent


def _without_number(series: Series, place: int) -> Hashable:
    """Its name, but for the number at that `place` from the end."""
    parts = re.split(r"(\d+)", series.name)
    index = len(parts) - 2 - 2 * place
    return (*parts[:index], *parts[index + 1 :]) if index > 0 else series.name


def _refuse(group: Sequence[Series]) -> None:
    if len({one.first_file for one in group}) > 1:
        raise InputError(
            f"{_folder(group[0])}: the frame files are of several series. If they are parts of one run, pass --join; "
            f"if each is a run, name them by quoted patterns: {shlex.join(one.name for one in group)}"
        )
