"""What a new scene's rollout came to."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gns_kan.evaluation.diagnostics import final_runout
from gns_kan.rollout.files import read_rollout


class Tally:
    """Counts the `moving` particles that come and go, from the `first` frame on. Absent ones are NaN."""

    def __init__(self, first: np.ndarray, moving: np.ndarray) -> None:
        self.moving, self.there = moving, moving & ~np.isnan(first[:, 0])
        self.first, self.entered, self.left = int(self.there.sum()), 0, 0

    def of(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for frame in frames:
            before, self.there = self.there, self.moving & ~np.isnan(frame[:, 0])
            self.entered += int((self.there & ~before).sum())
            self.left += int((before & ~self.there).sum())
            yield frame

    def __str__(self) -> str:
        blocked = int(self.moving.sum()) - self.first - self.entered
        if not (self.entered or self.left or blocked):
            return f"{self.first:,} particles"
        balance = f"{self.first:,} particles at first + {self.entered:,} in - {self.left:,} out = {self.there.sum():,}"
        return balance + f"; {blocked:,} more found their inlet blocked" * bool(blocked)


def runouts(path: Path) -> list[str]:
    """A line for the model's runout in a rollout file, and one for the solver's."""
    rollout, lines = read_rollout(path), []
    for name, each in {"model": rollout.predicted, "solver": rollout.truth}.items():
        if each and (
            found := final_runout(each.positions[0][each.moving], each.positions[-1][each.moving], rollout.metadata)
        ):
            lines.append(f"{name}: {found}")
    return lines
