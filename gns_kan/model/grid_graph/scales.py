"""The cell and the step, as the data sets them. They are the network's units, so the data's own drop out."""

import math
from dataclasses import replace

import numpy as np

from gns_kan.model.calibration import Calibration
from gns_kan.model.settings import Architecture

CELL_IN_SPACINGS = 2.0
TRAVEL = 1.2
"""In cells: how far particles go in a step along each axis, as a standard deviation."""
FALL = 1.0
"""In cells: the most that gravity adds to the distance of one step over that of the last."""
MOST_FRAMES = 32


def with_scales(architecture: Architecture, calibration: Calibration, frames: int | None = None) -> Architecture:
    """With `cell_size` and `frames_per_step`, where they are not given. The shortest trajectory has `frames`."""
    metadata = calibration.metadata
    cell = architecture.cell_size or (CELL_IN_SPACINGS * metadata.spacing if metadata.spacing else metadata.radius)
    limits = [MOST_FRAMES, (frames or math.inf) / 8]
    if deviation := _root_mean_square(metadata.vel_std):
        limits.append(TRAVEL * cell / deviation)
    if gravity := float(np.linalg.norm(calibration.gravity or 0.0)):
        limits.append(math.sqrt(FALL * cell / gravity))
    frames_per_step = architecture.frames_per_step or max(2, round(min(limits)))
    return replace(architecture, cell_size=float(cell), frames_per_step=frames_per_step)


def usual_speed(calibration: Calibration) -> float:
    """Per frame. Velocities reach the network as multiples of it."""
    metadata = calibration.metadata
    return (
        1.5 * math.hypot(_root_mean_square(metadata.vel_std), _root_mean_square(metadata.vel_mean)) or metadata.radius
    )


def _root_mean_square(values: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
