"""What a simulator takes from its training data."""

from dataclasses import dataclass, fields
from typing import Any

from gns_kan.data.metadata import Metadata


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Lengths are in the data's unit, and time is in frames."""

    metadata: Metadata
    noise_std: float
    """Of the training noise on the last velocity; it widens the statistics."""
    material_features: int = 0
    gravity: list[float] | None = None
    """[dim]: a known acceleration that the network's output is added to, in place of `acc_mean`."""
    wall_overshoot: list[list[float]] | None = None
    """[dim, 2]: how far past the bounds a particle may go. None sets no limit."""

    def to_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"metadata": self.metadata.to_dict()}

    @classmethod
    def from_dict(cls, values: dict[str, Any], origin: str) -> "Calibration":
        rest = {name: value for name, value in values.items() if name != "metadata"}
        return cls(metadata=Metadata.from_dict(values["metadata"], origin), **rest)
