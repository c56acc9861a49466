"""A simulator's description of what it was trained on. `gns_kan.model.matching` holds every use against it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from gns_kan.data.fields import Field
from gns_kan.data.materials import MassLaw, MaterialStatistics
from gns_kan.data.metadata import Metadata
from gns_kan.data.training_range import TrainingRange
from gns_kan.data.trajectory import PARTICLE_TYPES
from gns_kan.model.force_law import ForceLaw
from gns_kan.model.grains import Grains
from gns_kan.model.track_record import TrackRecord


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Lengths are in the data's unit, and time is in the simulator's steps."""

    metadata: Metadata
    """Has the frame time and stride, the spacing, the walls, and the names of the features and types."""
    noise_std: float
    """Of the training noise on the last velocity; it widens the statistics."""
    material_features: int = 0
    material_statistics: MaterialStatistics | None = None
    """Standardise the material features. Without them, the network takes the features as they are."""
    mass_law: MassLaw | None = None
    """Gives the particles' masses, which weight the pair forces. Without one, the masses are equal."""
    grains: Grains | None = None
    """If a material feature is the radius. The overlap limit and parts of the recipe are only for such data."""
    predicted_fields: list[Field] = field(default_factory=list)
    """The training data's outputs beside the positions, such as pressure."""
    gravity: list[float] | None = None
    """[dim], if the training data gave or showed it."""
    known_gravity: bool = False
    """Whether the network's output is added to `gravity`, in place of `acc_mean`."""
    outside_forces_seen: bool = False
    """Whether the training data showed other outside forces than that, such as a drag."""
    force_law: ForceLaw | None = None
    """A formula for those forces, if a simple one fits them. It is added to the network's output."""
    knows_flight: bool = True
    """False if nothing told or showed the model how a body falls, so that one in flight would hang in the air."""
    extent: TrainingRange | None = None
    """Unknown for a bare state dict."""
    wall_limit: bool = False
    """Whether particles are held within the bounds plus the extent's overshoot."""
    track_record: TrackRecord | None = None
    """Gives a runout its error bar. It holds only for the weights with which it was measured."""

    @property
    def material_names(self) -> list[str]:
        """The metadata's, or else numbered ones."""
        return self.metadata.feature_names(self.material_features)

    @property
    def particle_types(self) -> list[int]:
        """Those seen in training; all of them, where that is not known."""
        return self.extent.particle_types if self.extent else list(range(PARTICLE_TYPES))

    @property
    def spacing_range(self) -> tuple[float, float] | None:
        """The smallest and the largest particle spacing in training."""
        spacings = [self.metadata.spacing] if self.metadata.spacing else []
        if self.extent and self.extent.spacing:
            spacings += self.extent.spacing
        return (min(spacings), max(spacings)) if spacings else None

    @property
    def across_gravity(self) -> np.ndarray:
        """[dim]: the axes along which gravity is known not to act."""
        if self.gravity is None:
            return np.zeros(self.metadata.dim, dtype=bool)
        return np.abs(self.gravity) <= 1e-3 * np.linalg.norm(self.gravity)

    @property
    def metadata_with_gravity(self) -> Metadata:
        """Also where only free flight showed it, so that scenes know which way is up."""
        if self.gravity is None or self.metadata.gravity is not None:
            return self.metadata
        return replace(self.metadata, gravity=(np.array(self.gravity) / self.metadata.frame_time**2).tolist())

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"metadata": self.metadata.to_dict()}

    @classmethod
    def from_dict(cls, values: dict[str, Any], origin: str) -> "Calibration":
        values = dict(values)
        stride = values.pop("frame_stride", None)  # where format version 1 has it
        metadata = values["metadata"] | ({"frame_stride": stride} if stride else {})
        values["metadata"] = Metadata.from_dict(metadata, origin)
        parts = {
            "extent": TrainingRange,
            "material_statistics": MaterialStatistics,
            "mass_law": MassLaw,
            "grains": Grains,
            "force_law": ForceLaw,
            "track_record": TrackRecord,
        }
        for name, kind in parts.items():
            if values.get(name) is not None:
                values[name] = kind(**values[name])
        values["predicted_fields"] = [Field(**declared) for declared in values.get("predicted_fields", [])]
        return cls(**values)
