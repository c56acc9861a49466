"""Settings of an export."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Export:
    """Export"""

    output_file: str | None = None
    """The file to write; simulator.pt or simulator.pt2. It is a program: load only exports that you trust."""
    format: Literal["torchscript", "aoti"] = "torchscript"
    """TorchScript loads on any device. AOTInductor is faster, and needs a C++ compiler and some minutes here."""
    device: Literal["cpu", "cuda"] = "cpu"
    """What an aoti package is compiled for."""
    overwrite: bool = False
    """Replace a file of that name."""
