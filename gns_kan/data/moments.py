"""The mean and the spread of values that come in parts."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """Of each column of some rows. Adding two gives those of all their rows (Chan et al. 1979)."""

    count: int
    mean: np.ndarray
    """[width]."""
    squares: np.ndarray
    """[width]: the sum of squares about the mean, so that a large offset costs no digits."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """From `values` [rows, width], of which there is at least one row."""
        mean = values.mean(axis=0, dtype=np.float64)
        return cls(len(values), mean, np.square(values - mean).sum(axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        shift = other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * (self.count * other.count / count)
        return Moments(count, self.mean + shift * (other.count / count), squares)
