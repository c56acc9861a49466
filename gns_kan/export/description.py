"""What an export says of itself: a record in the archive, with a name and its values on each line."""

from typing import Any

import torch

from gns_kan.data.trajectory import PARTICLE_TYPES
from gns_kan.model.simulator import Simulator

FORMAT_VERSION = 1
RECORD = "gns_kan.txt"
"""In the archive's folder `extra`, in both formats."""


def describe(simulator: Simulator, kind: str) -> dict[str, Any]:
    metadata, extent = simulator.calibration.metadata, simulator.calibration.extent
    return {
        "format_version": FORMAT_VERSION,
        "format": kind,
        "torch_version": str(torch.__version__),
        "dim": simulator.dim,
        "history": simulator.history,
        "radius": float(metadata.radius),
        "dt": float(metadata.dt or 0),
        "spacing": float(metadata.spacing or 0),
        "bounds": [float(wall) for walls in metadata.bounds for wall in walls],
        "periodic": [int(flag) for flag in metadata.periodic],
        "kinematic_type": simulator.kinematic_type,
        "particle_types": list(extent.particle_types if extent else range(PARTICLE_TYPES)),
        "material_features": simulator.material_features,
        "material_names": ["_".join(name.split()) or "_" for name in simulator.calibration.material_names],
    }


def as_text(description: dict[str, Any]) -> str:
    rows = ([name, *(value if isinstance(value, list) else [value])] for name, value in description.items())
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)
