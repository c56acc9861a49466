"""How well a simulator predicts its fields, in sums that pool over frames and trajectories."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gns_kan.data.moments import Moments
from gns_kan.data.trajectory import Trajectory

SAMPLED_VALUES = 4000
"""About this many of a trajectory's true values are kept with their predictions, for pictures."""


@dataclass(frozen=True)
class FieldScore:
    """One field's predictions against the truth, over some particles and frames."""

    truth: Moments
    squared_error: float
    """Summed over all values."""
    sample: np.ndarray
    """[values, 2]: some true values, and their predictions."""

    @property
    def rmse(self) -> float:
        return float(np.sqrt(self.squared_error / (self.truth.count * len(self.truth.mean))))

    @property
    def r2(self) -> float | None:
        """1 - SSE / SST, with each component taken about its own mean. None if the truth never varies."""
        total = self.truth.squares.sum()
        return float(1 - self.squared_error / total) if total > 0 else None

    def __str__(self) -> str:
        r2 = "undefined" if self.r2 is None else f"{self.r2:.3f}"
        return f"R^2 {r2} and RMSE {self.rmse:.4g}"


def pooled(scores: Sequence[FieldScore]) -> FieldScore:
    """The score of all their values together."""
    return FieldScore(
        reduce(Moments.__add__, (score.truth for score in scores)),
        sum(score.squared_error for score in scores),
        np.concatenate([score.sample for score in scores]),
    )


class FieldScorer:
    """Compares up to `frames` predicted frames with those of `truth`, on the moving particles that both have.

    A field that the truth lacks, or has with another width, gets no score.
    """

    def __init__(self, truth: Trajectory, frames: int) -> None:
        self.truth = truth
        self.frames = frames
        self._moving = truth.moving
        self._random = np.random.default_rng(0)
        self._scores: dict[str, list[FieldScore]] = defaultdict(list)

    def add(self, number: int, frame: Mapping[str, np.ndarray]) -> None:
        """`frame` has the prediction of the truth's frame `number`, with each field as [particles, width]."""
        for name, values in self.truth.fields.items():
            if name not in frame or frame[name].shape != values.shape[1:]:
                continue
            scored = self._moving
            if self.truth.has_gaps:
                scored = scored & self.truth.present(number) & ~np.isnan(frame[name][:, 0])
            if scored.any():
                true = values[number][scored].astype(np.float64)
                predicted = frame[name][scored]
                chosen = self._random.random(true.shape) < SAMPLED_VALUES / (self.frames * true.size)
                sample = np.column_stack([true[chosen], predicted[chosen]])
                squared_error = float(np.square(predicted - true).sum())
                self._scores[name].append(FieldScore(Moments.of(true), squared_error, sample))

    def scores(self) -> dict[str, FieldScore]:
        """For each field, over the frames so far."""
        return {name: pooled(scores) for name, scores in self._scores.items()}
