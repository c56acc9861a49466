"""Random input functions on evenly spaced sensors in [0, 1], and their values between the sensors."""

import numpy as np


def squared_exponential(rng: np.random.Generator, count: int, sensors: int, length: float, dim: int = 1) -> np.ndarray:
    """[count, sensors ** dim] samples of the Gaussian process with covariance `exp(-d^2 / 2 length^2)`."""
    x = np.linspace(0, 1, sensors)
    variances, modes = np.linalg.eigh(np.exp(-(np.subtract.outer(x, x) ** 2) / (2 * length**2)))
    root = (modes * np.sqrt(variances.clip(0))) @ modes.T  # symmetric, so the signs of the modes do not matter
    samples = rng.standard_normal((count, *[sensors] * dim))
    for _ in range(dim):  # the covariance is a product over the axes
        samples = np.tensordot(samples, root, (1, 0))
    return samples.reshape(count, -1)


def hat_functions(x: np.ndarray, sensors: int) -> np.ndarray:
    """[..., sensors]: the weights of linear interpolation at `x`."""
    return (1 - np.abs(x[..., None] * (sensors - 1) - np.arange(sensors))).clip(0)
