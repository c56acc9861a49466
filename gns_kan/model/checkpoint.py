"""Our model files: weights, architecture and statistics, as tensors and plain values only."""

import io
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from gns_kan.model.calibration import Calibration
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path

FORMAT_VERSION = 1


def write_torch(path: Path, content: dict[str, Any]) -> None:
    """Save `content` atomically, with the format version."""
    packed = io.BytesIO()  # torch's own writer would hide why a write failed
    torch.save({"format_version": FORMAT_VERSION, **content}, packed)
    with atomic_path(path) as partial:
        partial.write_bytes(packed.getbuffer())


def intact(path: Path) -> bool:
    """Whether the file is whole by its checksums, which `torch.load` does not look at."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except PermissionError:
        raise
    except Exception:  # a damaged archive can raise nearly anything
        return False


def read_torch(path: Path) -> dict[str, Any]:
    """Load a dict of tensors and plain values to the CPU, running nothing from the file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if zipfile.is_zipfile(path) and not intact(path):
        raise InputError(f"{path}: damaged; its checksums do not match")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except Exception:  # torch's own message suggests turning weights_only off
        raise InputError(f"{path}: damaged, or holds more than tensors and plain values") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a {type(content).__name__}, expected a checkpoint")
    if content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path}: format version {content['format_version']} needs a newer gns-kan")
    return content


def contents(simulator: Simulator, step: int = 0) -> dict[str, Any]:
    """What a model file holds."""
    return {
        "step": step,
        "architecture": asdict(simulator.architecture),
        "calibration": simulator.calibration.to_dict(),
        "weights": {name: tensor.cpu() for name, tensor in simulator.state_dict().items()},
    }


def save(simulator: Simulator, path: Path, step: int = 0) -> None:
    write_torch(path, contents(simulator, step))


def restore(content: dict[str, Any], path: Path) -> Simulator:
    """The simulator in what `read_torch` returned."""
    try:
        architecture = Architecture(**content["architecture"])
        calibration = Calibration.from_dict(content["calibration"], str(path))
        return with_weights(Simulator(architecture, calibration), content["weights"], path)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: not a model checkpoint ({type(error).__name__}: {error})") from None


def with_weights(simulator: Simulator, weights: dict[str, torch.Tensor], path: Path) -> Simulator:
    """Load a state dict that came from `path`."""
    try:
        simulator.load_state_dict(weights)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())[:400]}") from None
    if not all(parameter.isfinite().all() for parameter in simulator.parameters()):
        raise InputError(f"{path}: the weights hold NaN or infinite values")
    return simulator
