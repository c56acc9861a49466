"""Particles that come and go. Each is present over one unbroken stretch of frames, and its values are NaN in the rest.

`lifetimes` are [particles, 2], int64: each particle's first frame, and the frame after its last. The two are equal for
a particle that is in no frame.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gns_kan.runtime.errors import InputError

STRETCH = 2**19
"""Values read at a time."""


def stretches(values: Any) -> Iterator[tuple[int, np.ndarray]]:
    """`values` [frames, particles, width] some frames at a time, each stretch after the number of its first frame."""
    length = max(1, STRETCH // math.prod(values.shape[1:]))
    for first in range(0, len(values), length):
        yield first, values[first : first + length]


def present_in(lifetimes: np.ndarray, frames: Any) -> np.ndarray:
    """[particles] for one frame's number, and [frames, particles] for several."""
    frames = np.asarray(frames, np.int64)[..., None]
    return (lifetimes[:, 0] <= frames) & (frames < lifetimes[:, 1])


def lifetimes_within(lifetimes: np.ndarray, frames: range) -> np.ndarray:
    """The lifetimes in a trajectory that keeps only these `frames`."""
    rounded_up = -((frames.start - lifetimes) // frames.step)
    return rounded_up.clip(0, len(frames))


def window_totals(lifetimes: np.ndarray, frames: int, length: int, weights: np.ndarray | None = None) -> np.ndarray:
    """For each window of `length` frames among so many `frames`: the particles that are present throughout it.

    Gives their number, or the sum of their `weights` [particles].
    """
    first = lifetimes[:, 0]
    end = np.maximum(first, lifetimes[:, 1] - length + 1)
    changes = np.bincount(first, weights, frames + 1) - np.bincount(end, weights, frames + 1)
    return changes.cumsum()[: max(0, frames - length + 1)]


def measure_lifetimes(name: str, positions: Any) -> np.ndarray:
    """Of `positions` [frames, particles, dim]. Refuses a particle that comes back, or lacks only some coordinates."""
    first = np.full(positions.shape[1], len(positions))
    length = np.zeros_like(first)
    for offset, stretch in stretches(positions):
        present = ~np.isnan(stretch[..., 0])
        first = np.minimum(first, np.where(present.any(axis=0), offset + present.argmax(axis=0), len(positions)))
        length += present.sum(axis=0)
    lifetimes = np.stack([first, first + length], axis=1)
    check_presence(name, "positions", positions, lifetimes)
    return lifetimes


def check_presence(name: str, key: str, values: Any, lifetimes: np.ndarray) -> None:
    """`values` [frames, particles, width] must be finite where a particle is present, and NaN elsewhere."""
    for offset, stretch in stretches(values):
        check_frames(name, key, stretch, range(offset, offset + len(stretch)), lifetimes)


def check_frames(
    name: str, key: str, values: np.ndarray, frames: range, lifetimes: np.ndarray, first_particle: int = 0
) -> None:
    """As `check_presence`, for the `values` of some `frames`, and of the particles from one on."""
    present = present_in(lifetimes[first_particle : first_particle + values.shape[1]], frames)[..., None]
    wrong = (np.isnan(values) == present) | np.isinf(values)
    if wrong.any():
        row, particle, axis = np.argwhere(wrong)[0]
        place = f"frame {frames[row]}, particle {first_particle + particle}"
        raise InputError(
            f"{name}: {key} holds {values[row, particle, axis]} in {place}; expected "
            "finite numbers over the one unbroken stretch of frames in which a particle is present, and NaN in the rest"
        )
