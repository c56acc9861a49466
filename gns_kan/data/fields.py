"""The declaration of a quantity that every particle has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gns_kan.data.moments import Moments
from gns_kan.data.trajectory import Trajectory

Role = Literal["fixed", "carried", "predicted"]
VALUES_AT_A_TIME = 2**22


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
    """Every frame counts, as a few impacts can make most of the variance."""
    width = trajectories[0].fields[name].shape[2]
    moments = Moments(0, np.zeros(width), np.zeros(width))
    for trajectory in (trajectory for trajectory in trajectories if trajectory.moving.any()):
        frames = trajectory.fields[name]
        length = VALUES_AT_A_TIME // (frames.shape[1] * width) + 1
        for first in range(0, len(frames), length):
            values = frames[first : first + length][:, trajectory.moving].reshape(-1, width)
            if trajectory.has_gaps:
                values = values[~np.isnan(values[:, 0])]
            if len(values):
                moments += Moments.of(values)
    std = np.sqrt(moments.squares / max(moments.count, 1))
    return Field(name, "predicted", width, moments.mean.tolist(), std.tolist())
