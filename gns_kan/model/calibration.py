"""What a simulator takes from its training data."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from gns_kan.data.extent import Extent
from gns_kan.data.metadata import Metadata


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Lengths are in the data's unit, and time is in the simulator's steps."""

    metadata: Metadata
    noise_std: float
    """Of the training noise on the last velocity; it widens the statistics."""
    material_features: int = 0
    frame_stride: int = 1
    """Frames of the training data to a step."""
    gravity: list[float] | None = None
    """[dim], if the training data gave or showed it."""
    known_gravity: bool = False
    """Whether the network's output is added to `gravity`, in place of `acc_mean`."""
    extent: Extent | None = None
    """Unknown for a bare state dict."""
    wall_limit: bool = False
    """Whether particles are held within the bounds plus the extent's overshoot."""

    @property
    def material_names(self) -> list[str]:
        """The metadata's, or else numbered ones."""
        names = self.metadata.material_names or []
        numbered = [f"feature_{index + 1}" for index in range(self.material_features)]
        return names if len(names) == self.material_features else numbered

    @property
    def metadata_with_gravity(self) -> Metadata:
        """Also where only free flight showed it, so that scenes know which way is up."""
        if self.gravity is None or self.metadata.gravity is not None:
            return self.metadata
        return replace(self.metadata, gravity=[each / (self.metadata.dt or 1) ** 2 for each in self.gravity])

    def to_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"metadata": self.metadata.to_dict(), "extent": self.extent and asdict(self.extent)}

    @classmethod
    def from_dict(cls, values: dict[str, Any], origin: str) -> "Calibration":
        metadata, extent = Metadata.from_dict(values["metadata"], origin), values["extent"]
        return replace(cls(**values), metadata=metadata, extent=extent and Extent(**extent))
