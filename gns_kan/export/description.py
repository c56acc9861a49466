"""What an export says of itself: a record in the archive, with a name and its values on each line."""

from typing import Any

import torch

from gns_kan.data.metadata import OPEN
from gns_kan.model.simulator import Simulator

FORMAT_VERSION = 1
RECORD = "gns_kan.txt"
"""In the archive's folder `extra`, in both formats."""


def describe(simulator: Simulator, kind: str) -> dict[str, Any]:
    calibration = simulator.calibration
    metadata = simulator.calibration.metadata
    gravity = calibration.metadata_with_gravity.gravity
    return {
        "format_version": FORMAT_VERSION,
        "format": kind,
        "torch_version": str(torch.__version__),
        "dim": simulator.dim,
        "history": simulator.history,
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
    }


def as_text(description: dict[str, Any]) -> str:
    rows = ([name, *(value if isinstance(value, list) else [value])] for name, value in description.items())
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)
