"""What an export says of itself: a record in the archive, with a name and its values on each line."""

from typing import Any

import torch

from gns_kan.data.fields import Field
from gns_kan.data.metadata import OPEN
from gns_kan.model.simulator import Simulator

RECORD = "gns_kan.txt"
"""In the archive's folder `extra`, in both formats."""


def format_version(simulator: Simulator) -> int:
    """Version 2 adds carried fields and several frames to a step. Without those, older wrappers can read the file."""
    return 1 if simulator.steps_on_positions_alone else 2


def own_fields(simulator: Simulator) -> list[Field]:
    """What the network carries from step to step beside the positions, such as a memory."""
    return [field for field in simulator.fields if field.role == "carried" and field.name != "positions"]


def describe(simulator: Simulator, kind: str) -> dict[str, Any]:
    calibration = simulator.calibration
    metadata = simulator.calibration.metadata
    gravity = calibration.metadata_with_gravity.gravity
    return {
        "format_version": format_version(simulator),
        "format": kind,
        "torch_version": str(torch.__version__),
        "dim": simulator.dim,
        "history": simulator.history,
        "frames_per_step": simulator.frames_per_step,
        "takes_pairs": int(hasattr(simulator, "step_on_pairs")),
        "radius": float(metadata.radius),
        "dt": float(metadata.frame_time if metadata.dt or metadata.frame_stride > 1 else 0),
        "frame_stride": metadata.frame_stride,
        "gravity": [float(value) for value in gravity or []],
        "spacing": float(metadata.spacing or 0),
        "bounds": metadata.wall_positions.clip(-10 * OPEN, 10 * OPEN).ravel().tolist(),
        "periodic": [int(flag) for flag in metadata.periodic],
        "kinematic_type": simulator.kinematic_type,
        "particle_types": list(calibration.particle_types),
        "material_features": simulator.material_features,
        "material_names": ["_".join(name.split()) or "_" for name in calibration.material_names],
        "field_names": [field.name for field in simulator.predicted_fields],
        "field_widths": [field.width for field in simulator.predicted_fields],
        "carried_names": [field.name for field in own_fields(simulator)],
        "carried_widths": [field.width for field in own_fields(simulator)],
    }


def as_text(description: dict[str, Any]) -> str:
    rows = ([name, *(value if isinstance(value, list) else [value])] for name, value in description.items())
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)
