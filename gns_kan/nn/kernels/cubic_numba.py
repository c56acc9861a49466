"""`nn.grid_layers.along_cubic` and its gradients in one pass over the frames, in Numba."""

from typing import Any

import numpy as np
from numba import njit

PIECE = 1024
"""Particles at a time, whose inputs stay in the cache for all the frames."""


def along_cubic(points: np.ndarray, velocity: Any, motion: Any, fall: Any, weights: Any, limits: Any) -> np.ndarray:
    frames = np.empty((len(weights), *points.shape), points.dtype)  # NumPy asks for huge pages, and Numba does not
    _fill(frames, points, velocity, motion, fall, weights, limits)
    return frames


@njit(inline="always")
def _piece(points: np.ndarray, velocity: np.ndarray, motion: np.ndarray, axis: int, first: int) -> Any:
    part = slice(first, first + PIECE)
    return points[axis, part], velocity[axis, part], motion[0, axis, part], motion[1, axis, part]


@njit(inline="always")
def _changes(piece: Any, fall: float, frames: int, particle: int) -> tuple[float, float]:
    """Of the velocity, over each half of the step."""
    _, before, mean, last = piece
    middle = mean[particle] + (mean[particle] - last[particle]) * (1 / (frames - 1))
    return middle - before[particle] - fall, last[particle] - middle - fall


@njit(inline="always")
def _cut(change: float, other: float) -> float:
    return change - min(max(change, min(2 * other, 0.0)), max(2 * other, 0.0))


@njit(inline="always")
def _cut_slopes(change: float, other: float) -> tuple[float, float]:
    """The derivatives of `_cut` by its two arguments."""
    if change * other <= 0:
        return 1.0, 0.0
    return (1.0, -2.0) if abs(change) > 2 * abs(other) else (0.0, 0.0)


@njit(inline="always")
def _limit(limited: np.ndarray, piece: Any, fall: float, frames: int) -> None:
    """Fill `limited` [2, PIECE] with the velocity before the step after its cut, and with the last one's cut."""
    for particle in range(len(piece[0])):
        early, late = _changes(piece, fall, frames, particle)
        limited[0, particle] = piece[1][particle] + _cut(early, late)
        limited[1, particle] = _cut(late, early)


@njit(inline="always")
def _position(piece: Any, limited: np.ndarray, weights: Any, particle: int) -> Any:
    point, _, mean, last = piece
    travel = weights[0] * limited[0, particle] + weights[1] * mean[particle] + weights[2] * last[particle]
    return point[particle] + (travel + weights[3] * limited[1, particle])


@njit(cache=True, nogil=True)
def _fill(frames: np.ndarray, points: Any, velocity: Any, motion: Any, fall: Any, weights: Any, limits: Any) -> None:
    limited = np.empty((2, PIECE), points.dtype)
    for axis, (lower, upper) in enumerate(limits):
        for first in range(0, points.shape[1], PIECE):
            piece = _piece(points, velocity, motion, axis, first)
            _limit(limited, piece, fall[axis, 0], len(weights))
            for frame, (a, b, c, d) in enumerate(weights):
                target = frames[frame, axis, first : first + PIECE]
                for particle in range(len(target)):
                    position = _position(piece, limited, (a, b, c, d), particle)
                    target[particle] = lower if position < lower else upper if position > upper else position


@njit(cache=True, nogil=True)
def along_cubic_backward(
    grad: np.ndarray, points: Any, velocity: Any, motion: Any, fall: Any, weights: Any, limits: Any
) -> Any:
    gradients = np.zeros_like(points), np.zeros_like(velocity), np.zeros_like(motion)
    limited = np.empty((2, PIECE), points.dtype)
    frames = len(weights)
    for axis, (lower, upper) in enumerate(limits):
        for first in range(0, points.shape[1], PIECE):
            piece = _piece(points, velocity, motion, axis, first)
            _limit(limited, piece, fall[axis, 0], frames)
            point, before, mean, last = _piece(gradients[0], gradients[1], gradients[2], axis, first)
            cut = np.zeros_like(point)
            for frame, (a, b, c, d) in enumerate(weights):
                source = grad[frame, axis, first : first + PIECE]
                for particle in range(len(source)):
                    position = _position(piece, limited, (a, b, c, d), particle)
                    passed = source[particle] * ((position >= lower) & (position <= upper))
                    point[particle] += passed
                    before[particle] += a * passed
                    mean[particle] += b * passed
                    last[particle] += c * passed
                    cut[particle] += d * passed
            for particle in range(len(point)):
                early, late = _changes(piece, fall[axis, 0], frames, particle)
                first_by_early, first_by_late = _cut_slopes(early, late)
                last_by_late, last_by_early = _cut_slopes(late, early)
                grad_early = before[particle] * first_by_early + cut[particle] * last_by_early
                grad_late = before[particle] * first_by_late + cut[particle] * last_by_late
                grad_middle = (grad_early - grad_late) / (frames - 1)
                before[particle] -= grad_early
                mean[particle] += grad_middle * frames
                last[particle] += grad_late - grad_middle
    return gradients
