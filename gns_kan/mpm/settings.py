"""Settings of generated datasets. Units are SI."""

from dataclasses import dataclass
from typing import Any, Literal

from gns_kan.runtime.errors import InputError, require_positive

Kind = Literal["sand", "water", "ramps", "columns", "mixed", "soil-2d", "soil-3d", "water-2d"]
OUTPUT_FIELDS = "pressure", "stress"
"""What the solver can give beside positions."""

KINDS: dict[str, dict[str, Any]] = {
    "sand": {},
    "water": {"friction_angle": 0.0, "wall_friction": 0.0, "youngs_modulus": 5e5, "density": 1000.0},
    "ramps": {},
    "columns": {"friction_range": [20.0, 45.0], "wall_friction": 1.0},
    "mixed": {"friction_range": [20.0, 45.0], "wall_friction": 1.0},
}
"""Each kind's defaults, where they are not those of sand."""


@dataclass(frozen=True, kw_only=True)
class Material:
    """Material"""

    friction_angle: float = 35.0
    """In degrees; 0 for water."""
    cohesion: float = 0.0
    """In Pa."""
    wall_friction: float = 0.5
    """Coulomb coefficient of walls and obstacles; 1 for columns and mixed, and 0 for water."""
    youngs_modulus: float = 2e6
    """In Pa; 5e5 for water."""
    poisson_ratio: float = 0.3
    """Of the elastic range."""
    density: float = 1800.0
    """In kg/m^3; 1000 for water."""

    def __post_init__(self) -> None:
        require_positive(self, "youngs_modulus", "density")
        limits = {"friction_angle": 90, "cohesion": float("inf"), "poisson_ratio": 0.5, "wall_friction": float("inf")}
        for name, limit in limits.items():
            if not 0 <= getattr(self, name) < limit:
                raise InputError(f"--{name} must be 0 or more and under {limit}, got {getattr(self, name)}")


@dataclass(frozen=True, kw_only=True)
class Scenes:
    """Scenes"""

    train: int = 60
    """Trajectories in the train split."""
    valid: int = 8
    """Trajectories in the valid split."""
    test: int = 8
    """Trajectories in the test split."""
    frames: int = 200
    """In each trajectory."""
    dt: float = 0.0025
    """Between frames, in s."""
    dim: Literal[2, 3] = 2
    """The second axis is up."""
    box_size: float = 0.5
    """The side of the box, in m. Blocks grow with it."""
    cells: int = 32
    """Grid cells along that side; 20 in 3D. A full cell has two particles along each axis."""
    friction_range: list[float] | None = None
    """Draw each friction angle from [lowest,highest], and store its tangent; [20,45] for columns and mixed."""
    output_fields: list[str] | None = None
    """Store these for each frame too, so that a model learns to predict them: pressure or stress, in Pa."""
    seed: int = 0
    """Decides the scenes."""

    @property
    def bounds(self) -> list[list[float]]:
        return [[0.0, self.box_size]] * self.dim

    @property
    def spacing(self) -> float:
        return self.box_size / self.cells / 2

    def __post_init__(self) -> None:
        require_positive(self, "train", "dt", "box_size")
        for name, least in {"valid": 0, "test": 0, "seed": 0, "frames": 7, "cells": 8}.items():
            if getattr(self, name) < least:
                raise InputError(f"--{name} must be {least} or more, got {getattr(self, name)}")
        if self.cells > (most := {2: 2048, 3: 192}[self.dim]):
            raise InputError(f"--cells must be at most {most}, got {self.cells}")
        for name in sorted(set(self.output_fields or []) - set(OUTPUT_FIELDS)):
            raise InputError(f"--output_fields names {name}, and the solver gives {', '.join(OUTPUT_FIELDS)}")
        angles = self.friction_range
        if angles is not None and not (len(angles) == 2 and 0 <= angles[0] <= angles[1] < 90):
            raise InputError(f"--friction_range must be [lowest,highest], from 0 to under 90, got {angles}")


def with_kind(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    """The given settings over the defaults of that kind of scene."""
    if "friction_angle" in given and "friction_range" in given:
        raise InputError("give --friction_angle or --friction_range, not both")
    if kind in ("ramps", "mixed") and given.get("dim") == 3:
        raise InputError(f"the kind {kind} is 2D only; leave out --dim")
    implied: dict[str, Any] = {"cells": 20} if given.get("dim") == 3 else {}
    if "friction_angle" in given:
        implied["friction_range"] = None
    return KINDS[kind] | implied | given
