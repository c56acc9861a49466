"""A scene and its particles. Lengths and times are in the units of the model's training data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.runtime.errors import InputError
from gns_kan.scene.obstacles import Obstacle, outlines
from gns_kan.scene.shapes import JITTER, Box, Cloud, Shape

MOST_PARTICLES = 50_000_000
TALLEST_BODY = 10
"""Times the longest side of the training data's box. The pressures in such a body are far past any in training."""


class SceneMaterial(NamedTuple):
    particle_type: int
    features: list[float]
    """NaN for one that the material leaves to its bodies' files."""


@dataclass(frozen=True, kw_only=True)
class Part:
    name: str
    place: str
    """Its file, line and entry, for messages."""
    role: Literal["body", "obstacle", "terrain", "inlet", "outlet"]
    shape: Shape
    velocity: np.ndarray
    """[dim], or [points, dim] from a file."""
    until: float = math.inf
    material: str = ""
    own_features: dict[int, np.ndarray] = field(default_factory=dict)
    """[points], for each of the model's features that a file gives for every point."""

    @property
    def solid(self) -> bool:
        return self.role in ("obstacle", "terrain")

    def refuse(self, cause: str) -> None:
        raise InputError(f"{self.place}: {cause}")


class InitialParticles(NamedTuple):
    """Every particle that a scene will hold, in the order in which they appear. Time is in steps."""

    origin: np.ndarray
    """[particles, dim]: where it appears."""
    velocity: np.ndarray
    part: np.ndarray
    """Its index in the scene's parts."""
    born: np.ndarray
    material: np.ndarray
    """[particles, features]."""


@dataclass(frozen=True)
class Scene:
    path: Path
    metadata: Metadata
    """The model's, with the scene's own bounds, spacing and solver settings."""
    materials: dict[str, SceneMaterial]
    parts: list[Part]
    seed: int = 0
    training_size: float = math.inf
    """The longest side of the training data's box."""

    @property
    def dt(self) -> float:
        return self.metadata.frame_time

    @property
    def spacing(self) -> float:
        return self.metadata.spacing or math.nan

    @property
    def closed(self) -> bool:
        return not any(part.role in ("inlet", "outlet") for part in self.parts)

    @property
    def obstacles(self) -> list[Obstacle]:
        return [Obstacle(part.shape, part.velocity, part.until) for part in self.parts if part.solid]

    def substance(self, part: Part) -> SceneMaterial:
        """An obstacle has the first material's features, as generated data has the sand's."""
        first = next(iter(self.materials.values()))
        return self.materials.get(part.material, first._replace(particle_type=KINEMATIC))

    @cached_property
    def sites(self) -> dict[str, np.ndarray]:
        """Of each part's particles, before they are jittered. An inlet's are those of one layer."""
        bounds, solids = np.array(self.metadata.bounds), [part.name for part in self.parts if part.solid]
        found = dict(zip(solids, outlines(self.obstacles, self.spacing, bounds), strict=True))
        for part in self.parts:
            if part.role == "body":
                points = part.shape.sites(self.spacing)
                for other in self.parts:
                    if other.role == "terrain" and not isinstance(part.shape, Cloud):
                        points = points[other.shape.distance(points) > (0.5 - JITTER) * self.spacing]
                found[part.name] = points
            elif part.role == "inlet":
                span, axis = part.shape.span(), int(np.abs(part.velocity).argmax())
                span[:, axis] = span[int(part.velocity[axis] < 0), axis] + np.sign(
                    part.velocity[axis]
                ) * self.spacing * np.arange(2)
                found[part.name] = Box(span).sites(self.spacing)
        return found

    def check(self, shifts: Mapping[str, np.ndarray] | None = None) -> None:
        """Refuse a scene that cannot be, with its parts moved by `shifts`."""
        (lower, upper), slack = np.array(self.metadata.bounds).T, 1e-3 * self.spacing
        shift = {part.name: (shifts or {}).get(part.name, np.zeros(len(lower))) for part in self.parts}
        for part in self.parts:
            lowest, highest = part.shape.span() + shift[part.name]
            moved = f", shifted by {shift[part.name].tolist()}," * bool(shift[part.name].any())
            beyond = (lowest < lower - slack) | (highest > upper + slack)
            if part.role not in ("body", "inlet"):
                beyond = (highest <= lower) | (lowest >= upper)
            for axis in np.flatnonzero(beyond):
                part.refuse(f"it{moved} is outside the bounds, {lower[axis]:g} to {upper[axis]:g} in {'xyz'[axis]}")
            sizes = (np.fmin(highest, upper) - np.fmax(lowest, lower)) / self.spacing
            if part.role != "outlet" and not isinstance(part.shape, Cloud) and np.prod(sizes + 1) > MOST_PARTICLES:
                part.refuse(
                    f"it has room for over {MOST_PARTICLES:,} particles {self.spacing:g} apart; check its units"
                )
            height = (highest - lowest)[self.metadata.down[0]]
            if part.role == "body" and height > TALLEST_BODY * self.training_size:
                part.refuse(
                    f"it is {height:g} high, with room for {np.prod(sizes.round()):,.0f} particles, and the model was "
                    f"trained in a box {self.training_size:g} across; check its units"
                )
        for part in self.parts:
            if part.role != "outlet" and not len(self.sites[part.name]):
                part.refuse(f"it has no particles: they are {self.spacing:g} apart, and none lies within an obstacle")
        for part, other in permutations(self.parts, 2):
            if part.role in ("body", "inlet") and (other.role != "inlet" or part.role == "inlet"):
                points = self.sites[part.name] + shift[part.name] - shift[other.name]
                for point in points[other.shape.distance(points) < 0][:1] + shift[other.name]:
                    part.refuse(f"it overlaps {other.name} at {np.round(point, 6).tolist()}")

    def filling(self, steps: int) -> InitialParticles:
        rows: list[InitialParticles] = []
        lower, upper = np.array(self.metadata.bounds).T
        for index, part in enumerate(self.parts):
            if part.role == "outlet":
                continue
            points, velocity = self.sites[part.name], part.velocity * self.dt
            born = np.zeros(len(points), dtype=np.int64)
            if part.role == "inlet":  # a layer enters each time that the last has gone one spacing
                interval = self.spacing / np.abs(velocity).max()
                layers = int(min(steps, part.until / self.dt) / interval) + 1
                if layers * len(points) > MOST_PARTICLES:
                    part.refuse(f"it would let in over {MOST_PARTICLES:,} particles")
                due = np.arange(layers).repeat(len(points)) * interval
                born = np.ceil(due - 1e-9).astype(np.int64)
                points = np.tile(points, (layers, 1)) + (born - due)[:, None] * velocity
            if not part.solid and not isinstance(part.shape, Cloud):
                jitter = np.random.default_rng([self.seed, index]).uniform(-JITTER, JITTER, points.shape)
                points = (points + jitter * self.spacing).clip(lower, upper)
            material = np.tile(np.array(self.substance(part).features, dtype=float), (len(points), 1))
            for column, values in part.own_features.items():
                material[:, column] = values
            velocity = np.broadcast_to(velocity, points.shape)
            rows.append(InitialParticles(points, velocity, np.full(len(points), index), born, material))
        whole = InitialParticles(*map(np.concatenate, zip(*rows, strict=True)))
        for column in whole.material.T:  # what obstacles cannot take from the first material
            column[np.isnan(column)] = np.nanmean(column)
        order = np.argsort(whole.born, kind="stable")
        return InitialParticles(*(field[order] for field in whole))
