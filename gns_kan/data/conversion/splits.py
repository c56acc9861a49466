"""Dealing trajectories to train, valid and test."""

import logging
from collections.abc import Sequence
from itertools import combinations, takewhile

import numpy as np

from gns_kan.data.conversion.gather import Gathered
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.dataset import SPLITS
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

_FOLDERS = {"val": "valid", "validation": "valid"} | {split: split for split in SPLITS}


def deal(gathered: Sequence[Gathered], settings: Conversion) -> dict[str, list[Trajectory]]:
    """By whole trajectories, as frames of one say nearly all about each other."""
    names = [settings.split or item.split for item in gathered]
    loose = [index for index, name in enumerate(names) if name is None]
    if len(loose) == 1:
        name = gathered[loose[0]].trajectory.name
        raise InputError(f"{name} is one trajectory, which is not cut up; pass --split train, valid or test")
    _refuse_copies([gathered[index] for index in loose])
    if by_folder := _by_folder([gathered[index] for index in loose]):
        log.info("The runs keep the splits that their folders are named for")
        for index, split in zip(loose, by_folder, strict=True):
            names[index] = split
    else:
        held = min(max(1, round(settings.held_out * len(loose))), len(loose) // 2) if settings.held_out else 0
        for place, index in enumerate(np.random.default_rng(0).permutation(loose)):
            names[index] = "test" if place < held else "valid" if place < min(2 * held, len(loose) - 1) else "train"
    pairs = list(zip(names, gathered, strict=True))
    return {split: [item.trajectory for name, item in pairs if name == split] for split in SPLITS if split in names}


def _by_folder(gathered: Sequence[Gathered]) -> list[str]:
    """The split of each, if below the folder that they share all lie in one named for a split."""
    paths = [item.source.absolute().parts for item in gathered]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    found = [[_FOLDERS[part.lower()] for part in parts[shared:] if part.lower() in _FOLDERS] for parts in paths]
    return [splits[-1] for splits in found] if all(found) else []


def _refuse_copies(gathered: Sequence[Gathered]) -> None:
    """One run in two folders or formats could land in both train and test."""
    ends = [_ends(item.trajectory) for item in gathered]
    for first, second in combinations(range(len(gathered)), 2):
        if gathered[first].source == gathered[second].source or ends[first].shape != ends[second].shape:
            continue
        travel = np.abs(ends[first][-1] - ends[first][0]).max()
        if np.abs(ends[first] - ends[second]).max() < 1e-4 * travel:
            raise InputError(
                f"{gathered[first].trajectory.name} and {gathered[second].trajectory.name} hold the same run, which "
                f"could land in both train and test; leave one out, as with --skip '{gathered[second].source}'"
            )


def _ends(trajectory: Trajectory) -> np.ndarray:
    """[2, up to 100, dim]: a sample of the sorted coordinates in the first and the last frame."""
    ends = np.sort([trajectory.positions[0], trajectory.positions[-1]], axis=1)
    return ends[:, :: ends.shape[1] // 100 + 1].copy()
