"""A few frames of a trajectory, of only the particles that are in them. Networks are never shown an absent one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gns_kan.data.stored import StoredFrames
from gns_kan.data.trajectory import Trajectory


class Window(NamedTuple):
    """The particles of the frame before one that is to be predicted."""

    particles: np.ndarray
    """[particles]: their numbers in the trajectory."""
    positions: np.ndarray
    """[history + 1, particles, dim]: their history and then that frame, `extended` to where they are absent."""
    has_target: np.ndarray
    """[particles]: true for those that are in all of those frames."""


def window_before(trajectory: Trajectory, frame: int, history: int) -> Window:
    particles = np.flatnonzero(trajectory.present(frame - 1))
    positions = read_particles(trajectory.positions, frame - history, frame + 1, particles)
    first, end = trajectory.lifetimes_of(particles).T
    has_target = (first <= frame - history) & (frame < end)
    return Window(particles, positions if has_target.all() else extended(positions), has_target)


def extended(positions: np.ndarray) -> np.ndarray:
    """`positions` [frames, particles, dim], with each particle's path continued through the frames that lack it.

    It comes at its first velocity and goes on at its last. One that is in a single frame stands still.
    """
    present = ~np.isnan(positions[..., 0])
    particles = np.arange(positions.shape[1])
    first = present.argmax(axis=0)
    last = len(positions) - 1 - present[::-1].argmax(axis=0)
    arrival = positions[first, particles]
    departure = positions[last, particles]
    first_velocity = positions[np.minimum(first + 1, last), particles] - arrival
    last_velocity = departure - positions[np.maximum(last - 1, first), particles]
    frames = np.arange(len(positions))[:, None]
    before = arrival + (frames - first)[..., None] * first_velocity
    after = departure + (frames - last)[..., None] * last_velocity
    outside = np.where((frames < first)[..., None], before, after).astype(positions.dtype)
    return np.where(present[..., None], positions, outside)


def read_particles(values: np.ndarray | StoredFrames, first: int, end: int, particles: np.ndarray) -> np.ndarray:
    """[end - first, particles, width], of the `particles` with these ascending numbers. NaN past the last frame."""
    if len(particles) == values.shape[1]:
        found = values[first:end]
    elif isinstance(values, StoredFrames):
        found = values.part(slice(first, end)).of_particles(particles)
    else:
        found = values[first:end].take(particles, axis=1)
    if missing := end - first - len(found):
        found = np.pad(found, ((0, missing), (0, 0), (0, 0)), constant_values=np.nan)
    return found


def present_throughout(trajectory: Trajectory, first: int, end: int) -> Trajectory:
    """The frames from `first` and before `end`, without gaps: of the particles that are in them all."""
    part = trajectory.part(slice(first, end))
    if not trajectory.has_gaps:
        return part
    particles = np.flatnonzero(trajectory.present(first) & trajectory.present(end - 1))
    return replace(
        part,
        positions=read_particles(trajectory.positions, first, end, particles),
        particle_types=part.particle_types[particles],
        material=part.material[particles],
        mass=None if part.mass is None else part.mass[particles],
        radius=None if part.radius is None else part.radius[particles],
        fields={name: read_particles(values, first, end, particles) for name, values in trajectory.fields.items()},
        lifetimes=None,
    )
