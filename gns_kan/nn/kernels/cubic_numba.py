"""`nn.grid_layers.along_cubic` and its gradients in one pass over the frames, in Numba."""

from typing import Any

import numpy as np
from numba import njit

PIECE = 1024
"""Particles at a time, whose inputs stay in the cache for all the frames."""


def along_cubic(points: np.ndarray, velocity: Any, motion: Any, weights: np.ndarray, limits: np.ndarray) -> np.ndarray:
    frames = np.empty((len(weights), *points.shape), points.dtype)  # NumPy asks for huge pages, and Numba does not
    _fill(frames, points, velocity, motion, weights, limits)
    return frames


@njit(inline="always")
def _piece(points: np.ndarray, velocity: np.ndarray, motion: np.ndarray, axis: int, first: int) -> Any:
    part = slice(first, first + PIECE)
    return points[axis, part], velocity[axis, part], motion[0, axis, part], motion[1, axis, part]


@njit(inline="always")
def _position(piece: Any, weights: Any, particle: int) -> Any:
    point, before, mean, last = piece
    return point[particle] + (weights[0] * before[particle] + weights[1] * mean[particle] + weights[2] * last[particle])


@njit(cache=True, nogil=True)
def _fill(frames: np.ndarray, points: np.ndarray, velocity: Any, motion: Any, weights: Any, limits: Any) -> None:
    for axis, (lower, upper) in enumerate(limits):
        for first in range(0, points.shape[1], PIECE):
            piece = _piece(points, velocity, motion, axis, first)
            for frame, (a, b, c) in enumerate(weights):
                target = frames[frame, axis, first : first + PIECE]
                for particle in range(len(target)):
                    position = _position(piece, (a, b, c), particle)
                    target[particle] = lower if position < lower else upper if position > upper else position


@njit(cache=True, nogil=True)
def along_cubic_backward(grad: np.ndarray, points: Any, velocity: Any, motion: Any, weights: Any, limits: Any) -> Any:
    gradients = np.zeros_like(points), np.zeros_like(velocity), np.zeros_like(motion)
    for axis, (lower, upper) in enumerate(limits):
        for first in range(0, points.shape[1], PIECE):
            piece = _piece(points, velocity, motion, axis, first)
            point, before, mean, last = _piece(gradients[0], gradients[1], gradients[2], axis, first)
            for frame, (a, b, c) in enumerate(weights):
                source = grad[frame, axis, first : first + PIECE]
                for particle in range(len(source)):
                    position = _position(piece, (a, b, c), particle)
                    passed = source[particle] * ((position >= lower) & (position <= upper))
                    point[particle] += passed
                    before[particle] += a * passed
                    mean[particle] += b * passed
                    last[particle] += c * passed
    return gradients
