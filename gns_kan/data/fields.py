"""The declaration of a quantity that every particle has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gns_kan.data.trajectory import Trajectory

Role = Literal["fixed", "carried", "predicted"]
MOST_SAMPLED_FRAMES = 50
"""Of each trajectory, for a field's statistics."""


@dataclass(frozen=True)
class Field:
    """One entry of a particle state.

    A `fixed` field never changes. A `carried` one is written by each step and read by the next. A `predicted` one is
    written by each step, and is only an output.
    """

    name: str
    role: Role
    width: int = 1
    mean: Sequence[float] = ()
    """[width], over the moving particles in training. A network without statistics for a field takes it as it is."""
    std: Sequence[float] = ()
    """[width]."""


def predicted_fields(trajectories: Sequence[Trajectory]) -> list[Field]:
    """The declarations of the trajectories' own fields, sorted by name."""
    return [_measured(name, trajectories) for name in sorted(trajectories[0].fields)]


def _measured(name: str, trajectories: Sequence[Trajectory]) -> Field:
    width = trajectories[0].fields[name].shape[2]
    count = 0.0
    mean = np.zeros(width)
    squares = np.zeros(width)  # about the mean, so that a large offset costs no digits
    for trajectory in (trajectory for trajectory in trajectories if trajectory.moving.any()):
        frames = trajectory.fields[name]
        stride = len(frames) // MOST_SAMPLED_FRAMES + 1
        for index in range(0, len(frames), stride):
            values = frames[index][trajectory.moving].astype(np.float64)
            weight = stride * len(values)
            shift = values.mean(axis=0) - mean
            squares += weight * (values.var(axis=0) + shift**2 * count / (count + weight))
            count += weight
            mean += shift * weight / count
    return Field(name, "predicted", width, mean.tolist(), np.sqrt(squares / max(count, 1)).tolist())
