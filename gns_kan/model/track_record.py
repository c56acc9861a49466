"""How a model did on scenes that it was not trained on, and what those scenes were like."""

from dataclasses import dataclass

COVERAGE = 0.9


@dataclass(frozen=True, kw_only=True)
class TrackRecord:
    """Lengths are in particle spacings. Each range is [lowest, highest]."""

    scenes: int
    error_share: float
    error_floor: float
    """In nine scenes of ten, the solver's travel was within `error_share * (travel + error_floor)` of the model's."""
    thickness: list[float]
    """Of the material at the start."""
    fall: list[float]
    """From the top of the material to the floor."""
    friction: list[float]
    """Of solids."""
    solid_speed: float
    """The highest, in spacings per frame."""

    def interval(self, travel: float, spacing: float) -> tuple[float, float]:
        half = self.error_share * (abs(travel) + self.error_floor * spacing)
        return max(travel - half, min(travel, 0.0)), travel + half
