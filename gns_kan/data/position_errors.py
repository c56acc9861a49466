"""The error of a rollout's positions."""

from collections.abc import Iterable, Iterator

import numpy as np

from gns_kan.data.statistics import squared_error


def frame_errors(
    predicted: Iterable[np.ndarray], truth: Iterable[np.ndarray], box: np.ndarray | None = None
) -> Iterator[float]:
    """The `squared_error` of each frame [particles, dim] in turn.

    A particle that has left only one of the two counts there at its last place. So a model gains nothing by losing
    its particles early, or by keeping them too long.
    """
    last_seen: list[np.ndarray] = []
    for ours, true in zip(predicted, truth, strict=True):
        if not np.isnan(ours.sum() + true.sum()):
            last_seen = [ours, true]
            yield float(squared_error(ours, true, box))
            continue
        earlier = last_seen or [ours, true]
        last_seen = [np.where(np.isnan(now), then, now) for now, then in zip([ours, true], earlier, strict=True)]
        in_either = ~(np.isnan(ours[:, :1]) & np.isnan(true[:, :1]))
        yield float(squared_error(np.where(in_either, last_seen[0], np.nan), last_seen[1], box))


def mean_error(errors: Iterable[float]) -> float:
    """Over the frames that have any particles, or 0."""
    known = [error for error in errors if not np.isnan(error)]
    return float(np.mean(known)) if known else 0.0


def rollout_mse(predicted: Iterable[np.ndarray], truth: Iterable[np.ndarray], box: np.ndarray | None = None) -> float:
    """The mean squared position error over frames, particles and axes. Takes one frame [particles, dim] at a time."""
    return mean_error(frame_errors(predicted, truth, box))
