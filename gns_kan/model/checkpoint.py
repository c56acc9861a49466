"""Our model files: weights, architecture and statistics, as tensors and plain values only."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gns_kan.model.calibration import Calibration
from gns_kan.model.networks import build_simulator
from gns_kan.model.settings import EARLIER_ARCHITECTURE, Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.archives import read_torch, with_weights, write_torch
from gns_kan.runtime.errors import InputError

FORMAT_VERSION = 2
"""Of model files and training states. What version 1 lacks has defaults under which its models are as they were."""


def read(path: Path) -> dict[str, Any]:
    """What a model file or a training state holds."""
    return read_torch(path, FORMAT_VERSION)


def contents(simulator: Simulator, step: int = 0) -> dict[str, Any]:
    """What a model file holds."""
    return {
        "step": step,
        "architecture": asdict(simulator.architecture),
        "calibration": simulator.calibration.to_dict(),
        "weights": {name: tensor.cpu() for name, tensor in simulator.state_dict().items()},
    }


def save(simulator: Simulator, path: Path, step: int = 0) -> None:
    write_torch(path, contents(simulator, step), FORMAT_VERSION)


def restore(content: dict[str, Any], path: Path) -> Simulator:
    """The simulator in what `read` returned."""
    try:
        architecture = Architecture(**EARLIER_ARCHITECTURE | content["architecture"])
        calibration = Calibration.from_dict(content["calibration"], str(path))
        if content.get("format_version") == 1 and calibration.known_gravity and not architecture.galilean:
            calibration = replace(calibration, outside_forces_seen=True)  # which is why training turned `galilean` off
        try:
            simulator = build_simulator(architecture, calibration)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return with_weights(simulator, content["weights"], path)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: not a model checkpoint ({type(error).__name__}: {error})") from None
