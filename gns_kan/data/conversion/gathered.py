"""A trajectory on its way into a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.stored import StoredFrames
from gns_kan.data.trajectory import Trajectory


@dataclass(frozen=True, kw_only=True)
class Gathered:
    trajectory: Trajectory
    source: Path
    """The dataset, file or folder that it came from."""
    split: str | None = None
    fields: dict[str, Any]
    """Under their names in metadata.json. In `bounds`, an open side is infinite and an unknown one is None."""
    written: np.ndarray | StoredFrames
    """The positions in the source's own frames. They are the trajectory's, unless those are interpolated."""
    frame_numbers: Sequence[float]
    """Of those frames, as --frames counts them."""
    from_frames: bool = False
    step_gap: float | None = None
    """The solver's steps between frames, where those are all that tells the time."""
    id_heading: str | None = None
    """Of the column by which the particles of frames were matched."""
    dropped_axis: str | None = None
    """The source's axis along which all positions are equal."""
    continues: bool = False
    """Whether it is a later part of the run that the item before it is of."""
