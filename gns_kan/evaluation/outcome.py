"""What a new scene's rollout came to."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gns_kan.evaluation.diagnostics import final_runout
from gns_kan.rollout.files import read_rollout
from gns_kan.rollout.monitor import FrameBlock


class Tally:
    """Counts the `moving` particles that come and go, from the `first` positions on. Absent ones are NaN."""

    def __init__(self, first: np.ndarray, moving: np.ndarray) -> None:
        self.moving = moving
        self.there = moving & ~np.isnan(first[:, 0])
        self.first = int(self.there.sum())
        self.entered = 0
        self.left = 0

    def of(self, blocks: Iterable[FrameBlock]) -> Iterator[FrameBlock]:
        """Pass a rollout's blocks of frames on, and count as they go by."""
        for block in blocks:
            there = np.vstack([self.there, self.moving & ~np.isnan(block["positions"][:, :, 0])])
            self.entered += int(np.count_nonzero(there[1:] > there[:-1]))
            self.left += int(np.count_nonzero(there[1:] < there[:-1]))
            self.there = there[-1]
            yield block

    def __str__(self) -> str:
        blocked = int(self.moving.sum()) - self.first - self.entered
        if not (self.entered or self.left or blocked):
            return f"{self.first:,} particles"
        balance = f"{self.first:,} particles at first + {self.entered:,} in - {self.left:,} out = {self.there.sum():,}"
        return f"{balance}; {blocked:,} more found their inlet blocked" if blocked else balance


def runouts(path: Path) -> list[str]:
    """A line for the model's runout in a rollout file, and one for the solver's."""
    rollout = read_rollout(path)
    lines = []
    for name, trajectory in {"model": rollout.predicted, "solver": rollout.truth}.items():
        if trajectory is None:
            continue
        first, last = trajectory.positions[[0, -1]][:, trajectory.moving]
        if found := final_runout(first, last, rollout.metadata):
            lines.append(f"{name}: {found}")
    return lines
