"""The wide families of random scenes on which the packaged models are trained.

Their units are those in which the particle spacing, gravity and the density are 1, as the scaling law allows.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gns_kan.boundary.solid import wall_name
from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import COHESION, FRICTION, STATISTICS, Metadata
from gns_kan.data.rest import RestWatch
from gns_kan.data.stress import STRESS
from gns_kan.data.trajectory import SAND, WATER, Trajectory
from gns_kan.mpm import sketches
from gns_kan.mpm.checking import solution
from gns_kan.mpm.settings import Material
from gns_kan.mpm.sketches import Sketch, log_uniform
from gns_kan.scene.scene import Part, Role, Scene, SceneMaterial
from gns_kan.scene.shapes import Shape

STIFFNESS = 5000.0
"""Young's modulus over density x gravity x spacing: 44 MPa for soil at a spacing of half a metre."""
FEWEST_PARTICLES = 150


class Family(NamedTuple):
    dim: int
    frame_time: float
    longest: float
    """A scene ends at this time, if it has not come to rest."""
    material: Material
    """What holds for all of its scenes, or by default."""
    sketch: Callable[[Generator], Sketch]

    @property
    def is_soil(self) -> bool:
        return self.material.friction_angle > 0

    @property
    def metadata(self) -> Metadata:
        """Without bounds or statistics."""
        return Metadata(
            bounds=[[0.0, 1.0]] * self.dim,
            radius=2.0,
            periodic=[False] * self.dim,
            dt=self.frame_time,
            gravity=[0.0] * (self.dim - 1) + [-1.0],
            spacing=1.0,
            material_names=[FRICTION, COHESION, RELATIVE_MASS] if self.is_soil else [],
            solver=asdict(self.material),
            has_solids=True,
            scalable=True,
            **dict.fromkeys(STATISTICS, [0.0] * self.dim),  # type: ignore[arg-type]
        )


def _one_of(random: Generator, size: float, shares: dict[Callable[[Generator, float], Sketch], float]) -> Sketch:
    return list(shares)[random.choice(len(shares), p=list(shares.values()))](random, size)


def _section(random: Generator, area: float) -> Sketch:
    kinds = {
        sketches.slide: 0.44,
        sketches.column: 0.22,
        sketches.bank: 0.2,
        sketches.pile: 0.07,
        sketches.thrown: 0.07,
    }
    return _one_of(random, area, kinds)  # type: ignore[arg-type]


def _with_obstacles(sketch: Sketch, random: Generator) -> Sketch:
    chance = random.random()
    if chance < 0.1 and sketch.terrain is None:
        sketches.add_paddle(sketch, random)
    elif chance > 0.55:
        for _ in range(1 + (chance > 0.93)):
            sketches.add_barrier(sketch, random)
    return sketch


def _soil_2d(random: Generator) -> Sketch:
    return _with_obstacles(_section(random, log_uniform(random, 1500, 7000)), random)


def _soil_3d(random: Generator) -> Sketch:
    volume = log_uniform(random, 5000, 26000)
    if random.random() < 0.7:
        return _with_obstacles(_one_of(random, volume, {sketches.landslide: 0.72, sketches.tower: 0.28}), random)
    width = 2 * int(random.integers(3, 6))
    sketch = sketches.in_a_flume(_section(random, volume / width), width)
    sketch.smooth_walls = ["y_min", "y_max"] if random.random() < 0.8 else []
    return _with_obstacles(sketch, random)


def _water_2d(random: Generator) -> Sketch:
    kinds = {sketches.column: 0.4, sketches.pool: 0.37, sketches.slide: 0.15, sketches.thrown: 0.08}
    sketch = _one_of(random, log_uniform(random, 1500, 7000), kinds)  # type: ignore[arg-type]
    reach = sketch.body.span()[1, 0]
    if sketch.terrain is None and reach < sketch.size[0] - 1:  # a short tank, or one whose end is never reached
        sketch.size = [reach + sketch.thickness * log_uniform(random, 0.7, 14), sketch.size[1] + 100]
    return _with_obstacles(sketch, random)


_SOIL = Material(wall_friction=1.0, youngs_modulus=STIFFNESS, density=1.0)
_WATER = Material(friction_angle=0.0, wall_friction=0.0, youngs_modulus=STIFFNESS, density=1.0)
FAMILIES = {
    "soil-2d": Family(2, 0.4, 110, _SOIL, _soil_2d),
    "soil-3d": Family(3, 0.5, 70, _SOIL, _soil_3d),
    "water-2d": Family(2, 0.35, 45, _WATER, _water_2d),
}


@dataclass(frozen=True)
class Layer(Shape):
    """The part of a shape that lies between two levels along a direction."""

    whole: Shape
    direction: np.ndarray
    levels: np.ndarray

    def distance(self, points: np.ndarray) -> np.ndarray:
        along = points @ self.direction
        return np.maximum.reduce([self.whole.distance(points), self.levels[0] - along, along - self.levels[1]])

    def span(self) -> np.ndarray:
        return self.whole.span()


def _soil(random: Generator, sketch: Sketch, density: float) -> SceneMaterial:
    angle = math.radians(random.uniform(max(13, sketch.least_friction_angle), 47))
    cohesion = sketch.thickness * log_uniform(random, 0.003, 0.12) * (random.random() < 0.55)
    if sketch.is_cut:  # about the cohesion with which a vertical cut of that height just stands
        cohesion = sketch.thickness / (3.83 * math.tan(math.pi / 4 + angle / 2)) * log_uniform(random, 0.45, 2)
    return SceneMaterial(SAND, [math.tan(angle), math.log1p(cohesion), density])


def _layers(random: Generator, sketch: Sketch) -> list[Shape]:
    """One to three. They are level, or dip as the body does, or dip at random."""
    count = random.choice([1, 2, 3], p=[0.65, 0.25, 0.1])
    points = sketch.body.sites(2.0)
    if sketch.terrain:
        points = points[sketch.terrain.distance(points) > 0]
    if count == 1 or len(points) < 20:
        return [sketch.body]
    own_dip = np.polyfit(points[:, 0], points[:, -1], 1)[0] if sketch.terrain else 0
    direction = np.eye(len(sketch.size))[-1]
    direction[0] = -random.choice([0, own_dip, own_dip, random.uniform(-0.7, 0.3)])
    levels = np.quantile(points @ direction, np.cumsum(random.dirichlet([3] * count))[:-1]) + 0.01
    levels = np.concatenate([[-np.inf], levels, [np.inf]])
    return [Layer(sketch.body, direction, levels[index : index + 2]) for index in range(count)]


def random_scene(family: Family, random: Generator) -> Scene:
    while True:
        scene = _furnished(family, family.sketch(random), random)
        if sum(map(len, scene.sites.values())) >= FEWEST_PARTICLES:
            return scene


def _furnished(family: Family, sketch: Sketch, random: Generator) -> Scene:
    """The sketch, with materials and frictions."""
    still = np.zeros(family.dim)

    def part(name: str, role: Role, shape: Shape, velocity: np.ndarray | float = 0.0, **more: float | str) -> Part:
        return Part(name=name, place=name, role=role, shape=shape, velocity=still + velocity, **more)  # type: ignore[arg-type]

    def friction(usual: float, chance_of_usual: float, lowest: float = 0.0) -> float:
        return usual if not family.is_soil or random.random() < chance_of_usual else random.uniform(lowest, 1)

    layers = _layers(random, sketch) if family.is_soil else [sketch.body]
    materials = {}
    parts = []
    for index, shape in enumerate(layers):
        name = f"layer{index}"
        density = log_uniform(random, 0.78, 1.28) if len(layers) > 1 else 1.0
        materials[name] = _soil(random, sketch, density) if family.is_soil else SceneMaterial(WATER, [])
        parts.append(part(name, "body", shape, sketch.velocity, material=name))
    default = family.material.wall_friction
    basal = friction(default, 0.45, lowest=0.25 if sketch.terrain else 0.15)
    if sketch.terrain:
        parts.append(part("ground", "terrain", sketch.terrain, friction=basal))
    for index, obstacle in enumerate(sketch.obstacles):
        settings = {"until": obstacle.until, "friction": friction(default, 0.6)}
        parts.append(part(f"obstacle{index}", "obstacle", obstacle.shape, obstacle.velocity, **settings))
    sides = friction(float(random.choice([0, basal, default, default])), 0.85)
    walls = {wall_name(axis, side): sides for axis in range(family.dim) for side in range(2)}
    walls |= dict.fromkeys(sketch.smooth_walls, 0.0) | {wall_name(family.dim - 1, 0): basal}
    metadata = family.metadata.with_walls_at(sketch.bounds)
    seed = int(random.integers(2**32))
    return Scene(Path("generated"), metadata, materials, parts, seed, wall_frictions=walls)


def solved(family: Family, scene: Scene, name: str) -> Trajectory:
    """Its first frame is the one before time 0, from which a model starts a new scene."""
    metadata = scene.metadata
    watch = RestWatch(metadata, scene.driven_until)
    frames = []
    for frame in solution(scene, [STRESS]):
        frames.append(frame)
        if watch.sees_rest(frame["positions"]) or len(frames) * scene.dt > family.longest:
            break
    particles = scene.initial_particles(0)
    before = particles.origin - particles.velocity + np.array(metadata.gravity) * scene.dt**2 / 2
    frames.insert(0, frames[0] | {"positions": before})
    return Trajectory(
        name,
        np.array([frame["positions"] for frame in frames], dtype=np.float32),
        np.full(len(before), SAND if family.is_soil else WATER),
        particles.material.astype(np.float32),
        particles.material[:, -1] if family.is_soil else None,
        {STRESS: np.array([frame[STRESS] for frame in frames], dtype=np.float16)},
        solids=[solid.from_frame(-1) for solid in scene.solids],
        forces=np.array([frame["forces"] for frame in frames], dtype=np.float32),
    )
