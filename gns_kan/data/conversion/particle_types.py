"""Which of our particle types stands for each of the source's."""

import logging
import re
import shlex
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES, SAND, WATER
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

MOVING_TYPES = [number for number in range(PARTICLE_TYPES) if number != KINEMATIC]
WORDS = {"water": WATER, "fluid": WATER, "sand": SAND, "soil": SAND}


class SourceTypes(NamedTuple):
    """The types of one run, before any flag is applied."""

    origin: str
    numbers: np.ndarray
    """[particles]: in a column of frames, any numbers or words; otherwise our types."""
    stored: dict[str, int] | None
    """None for a column of frames. Otherwise the `type_names` of the run's dataset, which may be none."""
    moved: Collection[float | str] = ()
    """Those types in a column of frames of which any particle moves."""


def default_type(number: float) -> int:
    """Depends on no other type, so that all conversions agree.

    A solver's 3 is no wall, so it takes 0, which LAMMPS does not use. From 9 on they count down from 8, where
    they are least likely to meet another.
    """
    if number in MOVING_TYPES:
        return int(number)
    if number == KINEMATIC:
        return 0
    return MOVING_TYPES[::-1][(int(number) - PARTICLE_TYPES) % len(MOVING_TYPES)]


def our_types(runs: Sequence[SourceTypes], settings: Conversion) -> list[tuple[np.ndarray, dict[str, int]]]:
    """For each run, its particles' types, and the type for each name that its source has."""
    chosen = _chosen(settings)
    still = _still(runs) - set(chosen)
    words = _types_of_words(_labels(runs) - still, chosen)
    defaults = [_defaults(run, words | dict.fromkeys(still, KINEMATIC)) for run in runs]
    known = {name for names in defaults for name in names}
    found = known | {_name(number) for run in runs for number in np.unique(run.numbers)}
    for name in sorted(set(chosen) - found):
        flag = "--kinematic_types" if name in map(str, settings.kinematic_types or []) else "--types"
        raise InputError(f"{flag} names {name}, and the source's types are {', '.join(sorted(found))}")
    results = [_apply(run, names, chosen, known) for run, names in zip(runs, defaults, strict=True)]
    merged = _merged(runs, [names for _, names in results], chosen)
    if changed := [name for name, ours in merged.items() if name != str(ours) or ours == KINEMATIC]:
        told = (f"{name} becomes {'kinematic' if merged[name] == KINEMATIC else merged[name]}" for name in changed)
        log.info("Of the source's particle types, %s.", ", ".join(told))
    if still:
        log.info("No particle of type %s ever moves, so it is a wall; --types changes that", " or ".join(sorted(still)))
    elif len(merged) > 1 and KINEMATIC not in merged.values():
        log.info("All types move freely; name any that follow a given path, as a paddle does, with --kinematic_types")
    return results


def _name(label: float | str) -> str:
    return str(label) if isinstance(label, str) else f"{label:.15g}"


def _labels(runs: Sequence[SourceTypes]) -> set[str]:
    """Of the types in columns of frames."""
    return {_name(label) for run in runs if run.stored is None for label in np.unique(run.numbers).tolist()}


def _still(runs: Sequence[SourceTypes]) -> set[str]:
    """The types of frames that move in no run, if others do."""
    moved = {_name(label) for run in runs for label in run.moved}
    return _labels(runs) - moved if moved else set()


def _types_of_words(labels: set[str], chosen: dict[str, int]) -> dict[str, int]:
    """Other words than our `WORDS` take the free types in their alphabetical order. Models match them by the word."""
    words = sorted(label for label in labels if not re.fullmatch(r"-?\d+(\.\d+)?", label))
    taken = {default_type(float(label)) for label in labels - set(words)} | set(chosen.values())
    types = {}
    for word in sorted(words, key=lambda word: word.lower() not in WORDS):
        free = [number for number in (WORDS.get(word.lower()), *MOVING_TYPES) if number is not None]
        types[word] = next((number for number in free if number not in taken), 0)
        taken.add(types[word])
    return types


def _chosen(settings: Conversion) -> dict[str, int]:
    pairs = [pair.split("=") for pair in settings.types or []]
    pairs += [[str(number), str(KINEMATIC)] for number in settings.kinematic_types or []]
    chosen: dict[str, int] = {}
    for name, ours in pairs:
        if chosen.setdefault(name, int(ours)) != int(ours):
            raise InputError(f"the flags make the source's type {name} both {chosen[name]} and {ours}; give it once")
    return chosen


def _defaults(run: SourceTypes, decided: dict[str, int]) -> dict[str, int]:
    if run.stored is not None:
        return run.stored
    numbers = np.unique(run.numbers).tolist()
    if len(numbers) > 1000:
        raise InputError(f"{run.origin}: its column of types has {len(numbers):,} different values; pass --skip type")
    return {name: decided[name] if name in decided else default_type(float(name)) for name in map(_name, numbers)}


def _apply(
    run: SourceTypes, defaults: dict[str, int], chosen: dict[str, int], known: set[str]
) -> tuple[np.ndarray, dict[str, int]]:
    """A flag means a type by the source's name for it. Where no source has that name, it means a dataset's number."""
    by_number = {name: ours for name, ours in chosen.items() if name not in known or run.stored == {}}
    if run.stored is None:
        by_number = {}
    names = {name: chosen.get(name, by_number.get(str(ours), ours)) for name, ours in defaults.items()}
    numbers, places = np.unique(run.numbers, return_inverse=True)
    types = []
    for number in numbers:
        own = [_name(number)] if run.stored is None else [name for name in defaults if defaults[name] == number]
        if len({names[name] for name in own}) > 1:
            raise InputError(
                f"{run.origin}: the source's types {' and '.join(own)} are already one type, {number}; "
                "give them the same with --types, or convert the frames again"
            )
        types.append(names[own[0]] if own else by_number.get(_name(number), number))
    return np.array(types)[places], names


def _merged(runs: Sequence[SourceTypes], mappings: Sequence[dict[str, int]], chosen: dict[str, int]) -> dict[str, int]:
    """One mapping for all runs. Two of the source's types become one only if the user has said so."""
    merged: dict[str, int] = {}
    origins: dict[str, str] = {}
    for run, mapping in zip(runs, mappings, strict=True):
        for name, ours in mapping.items():
            origins.setdefault(name, run.origin)
            if merged.setdefault(name, ours) != ours:
                raise InputError(
                    f"the source's type {name} is {merged[name]} in {origins[name]} and {ours} in {run.origin}; "
                    f"choose with --types {name}={merged[name]}"
                )
    together = [set(chosen), *(set(run.stored) for run in runs if run.stored)]
    for first, second in combinations(merged, 2):
        if merged[first] == merged[second] != KINEMATIC and not any({first, second} <= names for names in together):
            raise InputError(
                f"{origins[second]}: the source's types {first} and {second} would both become {merged[first]}; "
                f"pass --types {_advice(merged, chosen)}"
            )
    return merged


def _advice(merged: dict[str, int], chosen: dict[str, int]) -> str:
    """A value of --types that keeps the types apart, as far as there are enough of ours."""
    free = [number for number in MOVING_TYPES if number not in merged.values()]
    advice = dict(chosen)
    holders = {ours: name for name, ours in chosen.items()}
    for name, ours in merged.items():
        if name not in chosen and ours != KINEMATIC and holders.setdefault(ours, name) != name:
            if not free:
                advice[holders[ours]] = ours
            advice[name] = free.pop(0) if free else ours
    return shlex.join(f"{name}={ours}" for name, ours in advice.items())
