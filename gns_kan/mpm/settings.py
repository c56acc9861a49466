"""Settings of generated datasets. Units are SI."""

from dataclasses import dataclass

from gns_kan.runtime.errors import InputError, require_positive


@dataclass(frozen=True, kw_only=True)
class Sand:
    """Sand"""

    friction_angle: float = 35.0
    """In degrees."""
    wall_friction: float = 0.5
    """Coulomb coefficient."""
    youngs_modulus: float = 2e6
    """In Pa."""
    poisson_ratio: float = 0.3
    """Of the elastic range."""
    density: float = 1800.0
    """In kg/m^3."""

    def __post_init__(self) -> None:
        require_positive(self, "youngs_modulus", "density")
        for name, limit in {"friction_angle": 90, "poisson_ratio": 0.5, "wall_friction": float("inf")}.items():
            if not 0 <= getattr(self, name) < limit:
                raise InputError(f"--{name} must be 0 or more and under {limit}, got {getattr(self, name)}")


@dataclass(frozen=True, kw_only=True)
class Scenes:
    """Scenes"""

    train: int = 60
    """Trajectories in the train split."""
    valid: int = 4
    """Trajectories in the valid split."""
    test: int = 8
    """Trajectories in the test split."""
    frames: int = 200
    """In each trajectory."""
    dt: float = 0.0025
    """Between frames, in s."""
    box_size: float = 0.5
    """The side of the square box, in m."""
    cells: int = 32
    """Grid cells along that side. Each cell of sand holds four particles."""
    seed: int = 0
    """Decides the scenes."""

    def __post_init__(self) -> None:
        require_positive(self, "train", "dt", "box_size")
        for name, least in {"valid": 0, "test": 0, "seed": 0, "frames": 7, "cells": 8}.items():
            if getattr(self, name) < least:
                raise InputError(f"--{name} must be {least} or more, got {getattr(self, name)}")
        if self.cells > 2048:
            raise InputError(f"--cells must be at most 2048, got {self.cells}")
