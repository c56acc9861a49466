"""Dealing trajectories to train, valid and test."""

import logging
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from gns_kan.data.conversion.gathered import Gathered
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.dataset import SPLITS
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)

SPLIT_NAMES = {"val": "valid", "validation": "valid"} | {split: split for split in SPLITS}


def deal(gathered: Sequence[Gathered], settings: Conversion) -> dict[str, list[Trajectory]]:
    """By whole trajectories, as frames of one say nearly all about each other. A run's copy and parts follow it."""
    names = [settings.split or item.split for item in gathered]
    loose = [index for index, name in enumerate(names) if name is None]
    copies = _copies(gathered) | {index: index - 1 for index, item in enumerate(gathered) if item.continues}
    if by_folder := _by_folder([gathered[index] for index in loose]):
        log.info("The runs keep the splits that their folders are named for")
        for index, split in zip(loose, by_folder, strict=True):
            names[index] = split
    else:
        dealt = [index for index in loose if index not in copies]
        if len(dealt) == 1:
            raise lone_run(gathered[dealt[0]].trajectory.name)
        held = min(max(1, round(settings.held_out * len(dealt))), len(dealt) // 2) if settings.held_out else 0
        for place, index in enumerate(np.random.default_rng(0).permutation(dealt)):
            names[index] = "test" if place < held else "valid" if place < min(2 * held, len(dealt) - 1) else "train"
        for copy, original in sorted(copies.items()):
            names[copy] = names[copy] or names[original]
    pairs = list(zip(names, gathered, strict=True))
    return {split: [item.trajectory for name, item in pairs if name == split] for split in SPLITS if split in names}


def lone_run(name: str) -> InputError:
    return InputError(f"{name} is one trajectory, which is not cut up; pass --split train, valid or test")


def _by_folder(gathered: Sequence[Gathered]) -> list[str]:
    """The split of each, if below the folder that they share all lie in one named for a split."""
    paths = [item.source.absolute().parts for item in gathered]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    found = [[SPLIT_NAMES[part] for part in map(str.lower, parts[shared:]) if part in SPLIT_NAMES] for parts in paths]
    return [splits[-1] for splits in found] if all(found) else []


def _copies(gathered: Sequence[Gathered]) -> dict[int, int]:
    """For each run that an earlier source holds too, as in another format: the index of that one."""
    if len({item.source for item in gathered}) < 2:
        return {}
    ends = np.stack([_ends(item.trajectory) for item in gathered])
    copies = {}
    for index, item in enumerate(gathered):
        travel = np.abs(ends[index, 1] - ends[index, 0]).max()
        alike = np.flatnonzero(np.abs(ends[:index] - ends[index]).max(axis=(1, 2, 3)) < 1e-4 * travel)
        if len(alike) and not item.continues and gathered[alike[0]].source != item.source:
            copies[index] = int(alike[0])
            original = gathered[alike[0]].trajectory.name
            log.info(
                "%s is the same run as %s; both are kept, and --skip leaves one out", item.trajectory.name, original
            )
    return copies


def _ends(trajectory: Trajectory) -> np.ndarray:
    """[2, 20, dim]: quantiles of the coordinates in the first and the last frame, whatever the particles' order."""
    ends = np.sort([trajectory.positions[0], trajectory.positions[-1]], axis=1)  # absent particles come last
    counts = [trajectory.present(frame).sum() for frame in (0, -1)]
    return np.stack([end[np.linspace(0, count - 1, 20).astype(int)] for end, count in zip(ends, counts, strict=True)])
