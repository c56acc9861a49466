"""Fitting ever more closely, for as long as that helps to predict values that are held out."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from gns_kan.runtime.progress import progress_bar

HELD_OUT_SHARE = 0.02
FEWEST_HELD_OUT = 200
"""Small data holds out this many values instead, but never more than a tenth."""
MOST_ROUNDS = 60
PATIENCE = 4
LEAST_GAIN = 0.04
"""Fitting ends when `PATIENCE` rounds lower the held-out error by less than this share."""


def held_out(known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask of a few of the `known` values."""
    places = np.flatnonzero(known)
    count = max(HELD_OUT_SHARE * len(places), min(FEWEST_HELD_OUT, len(places) / 10))
    mask = np.zeros(known.shape, bool)
    mask.flat[rng.choice(places, math.ceil(count), replace=False)] = True
    return mask


def best_fit[Fit](rounds: Iterator[tuple[Fit, np.ndarray]], label: str) -> tuple[Fit, float]:
    """Each round gives a fit and its errors on the held-out values. Returns the best, and its root mean square error.

    Fits are compared by the mean absolute error, which a few hard values cannot decide.
    """
    errors: list[float] = []
    with progress_bar(label, MOST_ROUNDS) as bar:
        for fit, misses in islice(rounds, MOST_ROUNDS):
            errors.append(float(abs(misses).mean()))
            if errors[-1] <= min(errors):
                best = fit, float(np.sqrt(np.square(misses).mean()))
            if len(errors) > PATIENCE and min(errors[-PATIENCE:]) >= (1 - LEAST_GAIN) * min(errors[:-PATIENCE]):
                break
            bar.update()
    return best
