"""When a flow under gravity has come to rest, in terms that do not depend on its size."""

import math
from collections import deque

import numpy as np

from gns_kan.data.metadata import Metadata

WINDOW = 5.0
"""In units of sqrt(spacing / g), as are the next two."""
SHORTEST = 12.0
"""The window begins no sooner, so that a slow failure has time to show."""
LONGEST = 250.0
"""A scene that is rolled out until it rests ends then at the latest."""
MOST_TRAVEL = 0.2
"""In spacings."""
STRAGGLERS = 0.005
"""The share of the particles that may go further than that within the window."""


def rest_window(metadata: Metadata) -> int:
    """The frames over which the material must have stayed where it is."""
    return max(1, natural_frames(metadata, WINDOW))


def natural_frames(metadata: Metadata, time: float) -> int:
    """The frames in that `time`, which is in units of sqrt(spacing / g)."""
    assert metadata.spacing and metadata.gravity
    return round(time * math.sqrt(metadata.spacing / math.hypot(*metadata.gravity)) / metadata.frame_time + 0.01)


class RestWatch:
    """Takes each frame's positions [particles, dim] from time 0. `until` is when inlets and obstacles stop moving."""

    def __init__(self, metadata: Metadata, until: float = 0.0) -> None:
        self.metadata = metadata
        self.recent: deque[np.ndarray] = deque(maxlen=rest_window(metadata) + 1)
        self.waiting = max(natural_frames(metadata, SHORTEST), until / metadata.frame_time) + rest_window(metadata)

    def sees_rest(self, positions: np.ndarray) -> bool:
        self.recent.append(positions)
        self.waiting -= 1
        return self.waiting < 0 and has_stayed(self.recent[0], positions, self.metadata)


def has_stayed(before: np.ndarray, after: np.ndarray, metadata: Metadata) -> bool:
    """From the positions [particles, dim] at both ends of the window."""
    assert metadata.spacing
    offsets = after - before
    moved = np.count_nonzero(np.einsum("ij,ij->i", offsets, offsets) > (MOST_TRAVEL * metadata.spacing) ** 2)
    return bool(moved <= STRAGGLERS * len(before))
