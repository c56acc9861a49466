"""A scene and its particles. Its units are SI for a scalable model, and else those of the training data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.solid import Solid, walls
from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.runtime.errors import InputError
from gns_kan.scene.obstacles import Obstacle, outlines
from gns_kan.scene.sampling import joined_to, sampled
from gns_kan.scene.shapes import JITTER, Box, Cloud, Shape

Role = Literal["body", "obstacle", "terrain", "inlet", "outlet"]

MOST_PARTICLES = 50_000_000
TALLEST_BODY = 10
"""The tallest body, in longest sides of the training data's box. Its pressures would be far past any in training."""


class SceneMaterial(NamedTuple):
    particle_type: int
    features: list[float]
    """The model's material features. One is NaN if the material leaves it to its bodies' points files."""


@dataclass(frozen=True, kw_only=True)
class Part:
    """One entry of a scene: a body, an obstacle, an inlet or an outlet."""

    name: str
    place: str
    """Its file, line and entry, for messages."""
    role: Role
    shape: Shape
    velocity: np.ndarray
    """[dim], or [points, dim] from a file."""
    until: float = math.inf
    material: str = ""
    friction: float | None = None
    """Of an obstacle or terrain, in place of the solver's `wall_friction`."""
    own_features: dict[int, np.ndarray] = field(default_factory=dict)
    """[points], for each of the model's features that a file gives for every point."""

    @property
    def solid(self) -> bool:
        return self.role in ("obstacle", "terrain")

    def refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self.place}: {cause}")


class InitialParticles(NamedTuple):
    """Every particle that a scene will hold, in the order in which they appear. Time is in steps."""

    origin: np.ndarray
    """[particles, dim]: where it appears."""
    velocity: np.ndarray
    """[particles, dim], in length per step."""
    part: np.ndarray
    """[particles]: the index of its part in the scene."""
    born: np.ndarray
    """[particles]: the step at which it appears."""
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
    wall_frictions: Mapping[str, float] = field(default_factory=dict)
    """By the walls' names, in place of the solver's `wall_friction`."""
    gauges: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Each one's place [dim], which is NaN along the axes that it spans."""
    chosen_axes: Sequence[int] = ()
    """Those whose bounds were chosen for it, and so are no real walls."""
    crs: str | None = None
    """The coordinate system of its terrain, as well-known text."""

    @property
    def dt(self) -> float:
        return self.metadata.frame_time

    @property
    def spacing(self) -> float:
        return self.metadata.spacing or math.nan

    @property
    def closed(self) -> bool:
        """Whether no particle enters or leaves."""
        return not any(part.role in ("inlet", "outlet") for part in self.parts)

    @property
    def driven_until(self) -> float:
        """The time at which the last inlet and the last moving obstacle stop."""
        return max((part.until for part in self.parts if part.role != "body" and part.velocity.any()), default=0.0)

    @property
    def obstacles(self) -> list[Obstacle]:
        return [Obstacle(part.shape, part.velocity, part.until) for part in self.parts if part.solid]

    @cached_property
    def solids(self) -> list[Solid]:
        """The obstacles and terrain in the order of the parts, and then the walls."""
        usual = self.metadata.wall_friction
        bounds = np.array(self.metadata.bounds)
        parts = [part for part in self.parts if part.solid]
        solids = []
        for part, obstacle in zip(parts, self.obstacles, strict=True):
            friction = usual if part.friction is None else part.friction
            try:
                solids.append(sampled(obstacle, part.name, friction, self.spacing, bounds, self.dt))
            except InputError as error:
                part.refuse(str(error))
        for wall in walls(self.metadata.wall_positions, usual):
            solids.append(replace(wall, friction=self.wall_frictions.get(wall.name, usual)))
        ground = [solid for solid, part in zip_longest(solids, parts) if part is None or part.role == "terrain"]
        ground = [solid for solid in ground if not solid.velocity.any()]
        for index, part in enumerate(parts):
            if part.role == "obstacle":
                solids[index] = joined_to(solids[index], ground, self.metadata.down[0], self.spacing, bounds)
                if not part.velocity.any():
                    ground.append(solids[index])
        return solids

    def material_of(self, part: Part) -> SceneMaterial:
        """An obstacle is kinematic with the first material's features, as obstacles in generated data are."""
        first = next(iter(self.materials.values()))
        return self.materials.get(part.material, first._replace(particle_type=KINEMATIC))

    @cached_property
    def sites(self) -> dict[str, np.ndarray]:
        """Each part's particles [points, dim] before they are jittered. An inlet has one layer of them."""
        solids = [part.name for part in self.parts if part.solid]
        if self.metadata.has_solids:
            sites = dict.fromkeys(solids, np.empty((0, self.metadata.dim)))
        else:
            solid_sites = outlines(self.obstacles, self.spacing, np.array(self.metadata.bounds))
            sites = dict(zip(solids, solid_sites, strict=True))
        for part in self.parts:
            if part.role == "body":
                sites[part.name] = self._body_sites(part)
            elif part.role == "inlet":
                sites[part.name] = self._inlet_sites(part)
        return sites

    def _body_sites(self, body: Part) -> np.ndarray:
        """A body is cut off by any terrain, unless its points come from a file.

        For a model that sees solids, obstacles cut it too, and all bodies share one lattice, so that layers fit.
        """
        if self.metadata.has_solids and not isinstance(body.shape, Cloud):
            points = body.shape.sites(self.spacing, np.array(self.metadata.bounds)[:, 0])
            return points[Boundary([self.solids], self.spacing).distances(points) > (0.5 - JITTER) * self.spacing]
        points = body.shape.sites(self.spacing)
        for other in self.parts:
            if other.role == "terrain" and not isinstance(body.shape, Cloud):
                points = points[other.shape.distance(points) > (0.5 - JITTER) * self.spacing]
        return points

    def _inlet_sites(self, inlet: Part) -> np.ndarray:
        """The layer at the upstream face of the inlet's box, along the axis in which it flows fastest."""
        span = inlet.shape.span()
        axis = int(np.abs(inlet.velocity).argmax())
        direction = np.sign(inlet.velocity[axis])
        upstream = span[0 if direction > 0 else 1, axis]
        span[:, axis] = upstream, upstream + direction * self.spacing
        return Box(span).sites(self.spacing)

    def check(self, shifts: Mapping[str, np.ndarray] | None = None) -> None:
        """Refuse parts that are out of bounds, too large, empty or overlapping, once they are moved by `shifts`."""
        shift = {part.name: (shifts or {}).get(part.name, np.zeros(self.metadata.dim)) for part in self.parts}
        for part in self.parts:  # before `sites`, which a huge part would take all memory for
            self._check_bounds(part, shift[part.name])
            self._check_size(part, shift[part.name])
        for part in self.parts:
            if self._has_particles(part) and not len(self.sites[part.name]):
                part.refuse(f"it has no particles: they are {self.spacing:g} apart, and none lies within an obstacle")
        for part, other in permutations(self.parts, 2):
            if part.role == "inlet" or (part.role == "body" and other.role != "inlet"):
                points = self.sites[part.name] + shift[part.name] - shift[other.name]
                is_cut = other.solid and self.metadata.has_solids  # by the solid's grid, which is not exact
                inside = points[other.shape.distance(points) < -self.spacing * is_cut] + shift[other.name]
                if len(inside):
                    part.refuse(f"it overlaps {other.name} at {np.round(inside[0], 6).tolist()}")

    def _has_particles(self, part: Part) -> bool:
        return part.role != "outlet" and not (part.solid and self.metadata.has_solids)

    def _check_bounds(self, part: Part, shift: np.ndarray) -> None:
        """A body or an inlet must lie within the bounds. Any other part need only reach into them."""
        lower, upper = np.array(self.metadata.bounds).T
        lowest, highest = part.shape.span() + shift
        if part.role in ("body", "inlet"):
            slack = 1e-3 * self.spacing
            outside = (lowest < lower - slack) | (highest > upper + slack)
        elif part.role == "terrain":  # which may be level with the floor
            outside = (highest < lower) | (lowest >= upper)
        else:
            outside = (highest <= lower) | (lowest >= upper)
        if outside.any():
            axis = int(outside.argmax())
            moved = f", shifted by {shift.tolist()}," if shift.any() else ""
            part.refuse(f"it{moved} is outside the bounds, {lower[axis]:.10g} to {upper[axis]:.10g} in {'xyz'[axis]}")

    def _check_size(self, part: Part, shift: np.ndarray) -> None:
        lower, upper = np.array(self.metadata.bounds).T
        lowest, highest = part.shape.span() + shift
        counts = (np.fmin(highest, upper) - np.fmax(lowest, lower)) / self.spacing
        if self._has_particles(part) and not isinstance(part.shape, Cloud) and np.prod(counts + 1) > MOST_PARTICLES:
            part.refuse(f"it has room for over {MOST_PARTICLES:,} particles {self.spacing:g} apart; check its units")
        height = (highest - lowest)[self.metadata.down[0]]
        if part.role == "body" and height > TALLEST_BODY * self.training_size:
            part.refuse(
                f"it is {height:g} high, with room for {np.prod(counts.round()):,.0f} particles, and the model was "
                f"trained in a box {self.training_size:g} across; check its units, or take a model of any size, such "
                "as soil-2d"
            )

    def initial_particles(self, steps: int) -> InitialParticles:
        """The particles that are there at the start, and those that the inlets let in over so many `steps`."""
        by_part = [self._particles_of(index, steps) for index, part in enumerate(self.parts) if part.role != "outlet"]
        particles = InitialParticles(*map(np.concatenate, zip(*by_part, strict=True)))
        for feature in particles.material.T:  # obstacles get the mean of a feature that only points files give
            feature[np.isnan(feature)] = np.nanmean(feature)
        order = np.argsort(particles.born, kind="stable")
        return InitialParticles(*(array[order] for array in particles))

    def _particles_of(self, index: int, steps: int) -> InitialParticles:
        part = self.parts[index]
        velocity = part.velocity * self.dt
        if part.role == "inlet":
            points, born = self._inflow(part, steps)
        else:
            points = self.sites[part.name]
            born = np.zeros(len(points), dtype=np.int64)
        if not part.solid and not isinstance(part.shape, Cloud):
            lower, upper = np.array(self.metadata.bounds).T
            jitter = np.random.default_rng([self.seed, index]).uniform(-JITTER, JITTER, points.shape)
            points = (points + jitter * self.spacing).clip(lower, upper)
        material = np.tile(np.array(self.material_of(part).features, dtype=float), (len(points), 1))
        for column, values in part.own_features.items():
            material[:, column] = values
        velocities = np.broadcast_to(velocity, points.shape)
        return InitialParticles(points, velocities, np.full(len(points), index), born, material)

    def _inflow(self, inlet: Part, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the inlet's particles appear, [particles, dim], and at which steps, [particles].

        A layer is due each time that the last has gone one spacing. It appears at the next whole step, as far
        downstream as it would have got by then.
        """
        layer = self.sites[inlet.name]
        velocity = inlet.velocity * self.dt
        interval = self.spacing / np.abs(velocity).max()
        layers = int(min(steps, inlet.until / self.dt) / interval) + 1
        if layers * len(layer) > MOST_PARTICLES:
            inlet.refuse(f"it would let in over {MOST_PARTICLES:,} particles")
        due = np.arange(layers).repeat(len(layer)) * interval
        born = np.ceil(due - 1e-9).astype(np.int64)
        return np.tile(layer, (layers, 1)) + (born - due)[:, None] * velocity, born
