"""Torch files that hold only tensors and plain values, with a format version."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path

FORMAT_VERSION = 1


def write_torch(path: Path, content: dict[str, Any], version: int = FORMAT_VERSION) -> None:
    """Save `content` atomically, with the format version."""
    packed = io.BytesIO()  # torch's own writer would hide why a write failed
    torch.save({**content, "format_version": version}, packed)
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


def read_torch(path: Path, newest_version: int = FORMAT_VERSION) -> dict[str, Any]:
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
    if content.get("format_version", 1) not in range(1, newest_version + 1):
        raise InputError(f"{path}: format version {content['format_version']} needs a newer gns-kan")
    return content


def with_weights[Module: torch.nn.Module](module: Module, weights: dict[str, torch.Tensor], path: Path | str) -> Module:
    """Load a state dict that came from `path`."""
    try:
        module.load_state_dict(weights)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())[:400]}") from None
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InputError(f"{path}: the weights hold NaN or infinite values")
    return module
