"""A dataset's metadata.json, in the layout of geoelements/gns."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.runtime.errors import InputError

FORMAT_VERSION = 2
"""Version 1 had no `walls`, `type_names` or `frame_stride`; their defaults are what it meant."""
RADIUS = "default_connectivity_radius"
PERIODIC = "periodic_boundary_conditions"
STATISTICS = ("vel_mean", "vel_std", "acc_mean", "acc_std")
SPACING = "particle_spacing"
SOLVER = "gns_kan_solver"
KNOWN = (*STATISTICS, RADIUS, PERIODIC, SPACING, "bounds", "walls", "dt", "write_every", "gravity", "boundary_augment")
OPEN = 1e30
"""Among wall positions, one this far out, or infinite, is no wall."""
FRICTION = "tan_friction_angle"
"""The name of the material feature that a scene's `friction_angle` sets."""
COHESION = "log_relative_cohesion"
"""The name of the feature that a scene's `cohesion` c sets: ln(1 + c / (density x gravity x spacing))."""
FLAGS = ("has_solids", "scalable")


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """Lengths are in the data's unit. Statistics are per frame, not per second."""

    bounds: list[list[float]]
    """[dim, 2]: the lower and upper side of each axis."""
    walls: list[list[bool]] | None = None
    """[dim, 2]: which sides are walls; by default all. The others are open, and only say how far the data reaches."""
    radius: float
    vel_mean: list[float]
    vel_std: list[float]
    acc_mean: list[float]
    acc_std: list[float]
    periodic: list[bool]
    dt: float | None = None
    """Time between frames."""
    frame_stride: int = 1
    """These frames are every so many of the original data's."""
    gravity: list[float] | None = None
    """In length per time squared, with time in the unit of `dt`."""
    boundary_augment: float = 1.0
    """Distances to walls are clamped to this many radii."""
    spacing: float | None = None
    """Between particles, as in a lattice of their density at the start."""
    material_names: list[str] | None = None
    """Of the material features."""
    type_names: dict[str, int] | None = None
    """The particle type that stands for each of the source's own, by its number or word there."""
    solver: dict[str, float] | None = None
    """The material of our MPM solver, where that made the data."""
    has_solids: bool = False
    """Whether each trajectory has its walls, obstacles and terrain as solids, and not as bounds and particles."""
    scalable: bool = False
    """Whether the physics has no length of its own, so that the data stands for flows of any size under gravity."""
    source: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The fields as they were read, those that we do not use included."""

    @property
    def dim(self) -> int:
        return len(self.bounds)

    @property
    def frame_time(self) -> float:
        """`dt`. Without one, time is counted in the frames of the original data."""
        return self.dt or float(self.frame_stride)

    @property
    def wall_friction(self) -> float:
        """The Coulomb coefficient of a solid that has none of its own."""
        return (self.solver or {}).get("wall_friction", 0.5)

    @property
    def stress_unit(self) -> float:
        """Density x gravity x spacing, for data from our solver."""
        assert self.solver and self.gravity and self.spacing
        return self.solver["density"] * float(np.linalg.norm(self.gravity)) * self.spacing

    @property
    def wall_positions(self) -> np.ndarray:
        """[dim, 2]: the bounds, with each open side at infinity. A periodic axis keeps its box."""
        closed = np.logical_or(self.walls or True, np.c_[self.periodic])
        return np.where(closed, self.bounds, [-np.inf, np.inf])

    @property
    def box(self) -> np.ndarray:
        """[dim]: the period of each axis, or 0."""
        return np.diff(self.bounds)[:, 0] * self.periodic

    @property
    def down(self) -> tuple[int, int]:
        """The axis and the sign of gravity. Where that is not given, material is taken to have mostly fallen."""
        pull = np.array(self.gravity if any(self.gravity or []) else self.vel_mean, dtype=float)
        axis = int(np.abs(pull * np.logical_not(self.periodic)).argmax()) if self.dim == 3 or self.gravity else 1
        return axis, 1 if pull[axis] > 0 and self.gravity else -1

    def with_walls_at(self, positions: np.ndarray) -> "Metadata":
        """With other `wall_positions` [dim, 2]. A side that is open keeps its bound."""
        walls = np.abs(positions) < OPEN
        return replace(self, bounds=np.where(walls, positions, self.bounds).tolist(), walls=walls.tolist())

    def scaled(self, spacing: float, gravity: float, density: float) -> "Metadata":
        """Of `scalable` data: that of the same flows with another spacing, strength of gravity and density."""
        assert self.spacing and self.gravity and self.solver
        length = spacing / self.spacing
        pull = gravity / float(np.linalg.norm(self.gravity))
        stress = length * pull * density / self.solver["density"]
        moduli = {name: self.solver[name] * stress for name in ("youngs_modulus", "cohesion") if name in self.solver}
        lengths = {
            name: np.multiply(getattr(self, name), length).tolist() for name in ("bounds", "radius", *STATISTICS)
        }
        return replace(
            self,
            spacing=spacing,
            dt=self.frame_time * (length / pull) ** 0.5,
            gravity=np.multiply(self.gravity, pull).tolist(),
            solver=self.solver | moduli | {"density": density},
            **lengths,
        )

    def feature_names(self, count: int) -> list[str]:
        """Of so many material features: `material_names` if it has as many, or else numbered ones."""
        if self.material_names and len(self.material_names) == count:
            return self.material_names
        return [f"feature_{index + 1}" for index in range(count)]

    def to_dict(self) -> dict[str, Any]:
        """The fields under their names in metadata.json."""
        fields = {name: getattr(self, name) for name in ("bounds", "dim", *STATISTICS, "dt", "gravity")}
        fields |= {RADIUS: self.radius, PERIODIC: self.periodic, "boundary_augment": self.boundary_augment}
        fields |= {SPACING: self.spacing, "material_names": self.material_names, SOLVER: self.solver}
        fields |= {"walls": self.walls, "type_names": self.type_names}
        fields |= {name: True for name in FLAGS if getattr(self, name)}
        if self.frame_stride > 1:
            fields["frame_stride"] = self.frame_stride
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def from_dict(cls, fields: Any, origin: Path | str) -> "Metadata":
        """Check the fields of a metadata.json; `origin` names it in messages."""
        if not isinstance(fields, dict):
            raise InputError(f"{origin}: expected an object of fields such as bounds")
        if fields.get("format_version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{origin}: format version {fields['format_version']} needs a newer gns-kan")

        def numbers(name: str, shape: tuple[int, ...], lowest: float = -np.inf, required: bool = True) -> Any:
            if fields.get(name) is None:
                if required:
                    raise InputError(f"{origin}: the field {name} is missing")
                return None
            try:
                value = np.array(fields[name], dtype=np.float64)
            except (TypeError, ValueError):
                value = np.array(np.nan)
            if value.shape != shape or not np.isfinite(value).all():
                expected = f"{' x '.join(map(str, shape))} finite numbers" if shape else "a finite number"
                raise InputError(f"{origin}: {name} is {fields[name]!r}, expected {expected}")
            if (value < lowest).any():
                raise InputError(f"{origin}: {name} is {fields[name]!r}, expected a positive value")
            return value.tolist()

        dim = 3 if isinstance(fields.get("bounds"), list) and len(fields["bounds"]) == 3 else 2
        bounds = numbers("bounds", (dim, 2))
        if any(lower > upper for lower, upper in bounds):
            raise InputError(f"{origin}: bounds is {bounds}, expected [lower, upper] for each axis")
        names = fields.get("material_names")
        solver = fields.get(SOLVER)
        if names is not None and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise InputError(f"{origin}: material_names is {names!r}, expected a list of names")
        if solver is not None and not (
            isinstance(solver, dict) and all(type(x) in (int, float) for x in solver.values())
        ):
            raise InputError(f"{origin}: {SOLVER} is {solver!r}, expected an object of numbers")
        type_names = fields.get("type_names")
        if type_names is not None and not (
            isinstance(type_names, dict) and all(type(number) is int for number in type_names.values())
        ):
            raise InputError(f"{origin}: type_names is {type_names!r}, expected an object of whole numbers")
        walls = numbers("walls", (dim, 2), required=False)
        tiny = float(np.finfo(np.float32).tiny)
        flags = {name: bool(numbers(name, (), required=False)) for name in FLAGS}
        if any(flags.values()):
            for name in (SPACING, "dt", "gravity", SOLVER):
                if not fields.get(name):
                    raise InputError(f"{origin}: {' and '.join(filter(flags.get, FLAGS))} needs the field {name}")
            falls = min(numbers("gravity", (dim,))) < 0
            if not (flags["has_solids"] and falls and solver and solver.get("density", 0) > 0):
                raise InputError(f"{origin}: expected has_solids, gravity down an axis, and a density in {SOLVER}")
        return cls(
            bounds=bounds,
            walls=walls and np.array(walls, dtype=bool).tolist(),
            frame_stride=int(numbers("frame_stride", (), 1, required=False) or 1),
            radius=numbers(RADIUS, (), tiny),
            periodic=[bool(flag) for flag in numbers(PERIODIC, (dim,), required=False) or [False] * dim],
            dt=numbers("dt", (), tiny, required=False),
            gravity=numbers("gravity", (dim,), required=False),
            boundary_augment=numbers("boundary_augment", (), tiny, required=False) or 1.0,
            spacing=numbers(SPACING, (), tiny, required=False),
            material_names=names,
            type_names=type_names,
            solver=solver,
            source=fields,
            **flags,  # type: ignore[arg-type]
            **{name: numbers(name, (dim,), 0 if name.endswith("std") else -np.inf) for name in STATISTICS},
        )


def section_of(fields: Any, section: str) -> Any:
    """The fields, or their `section` ("train" or "rollout") where they are split in two."""
    return fields.get(section, fields) if isinstance(fields, dict) and "bounds" not in fields else fields


def read_fields(path: Path, section: str) -> dict[str, Any]:
    """The file's fields, unchecked, with `dt` the time between frames."""
    try:
        fields = section_of(json.loads(path.read_bytes()), section)
    except OSError as error:
        hint = "; gns-kan convert derives one" if isinstance(error, FileNotFoundError) else ""
        raise InputError(f"{path}: {error.strerror}{hint}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path}: expected an object of fields such as bounds")
    fields = {name.lower() if name.lower() in KNOWN else name: value for name, value in fields.items()}
    periodic = fields.get(PERIODIC)
    if isinstance(periodic, list) and len(periodic) == 3 and isinstance(fields.get("bounds"), list):
        fields[PERIODIC] = periodic[: len(fields["bounds"])]  # LagrangeBench has three in 2D too
    if "write_every" in fields and fields.get("dt") is not None:  # LagrangeBench's dt is its solver's
        if not all(isinstance(fields[name], int | float) for name in ("dt", "write_every")):
            raise InputError(f"{path}: dt and write_every must be numbers")
        fields["dt"] *= fields.pop("write_every")
    return fields


def side_name(axis: int, side: int, axis_names: str = "xyz") -> str:
    """Words such as "lower x" for a message. `side` is 0 for the lower side of the axis, and 1 for the upper."""
    return f"{('lower', 'upper')[side]} {axis_names[axis]}"


def read_metadata(path: Path, section: str) -> Metadata:
    return Metadata.from_dict(read_fields(path, section), path)
