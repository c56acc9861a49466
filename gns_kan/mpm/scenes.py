"""Random scenes: columns that collapse, blocks and drops that are thrown, and obstacles in their way."""

import math
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gns_kan.boundary.solid import walls
from gns_kan.data.trajectory import KINEMATIC, SAND, WATER, Trajectory
from gns_kan.mpm.settings import Material, Scenes
from gns_kan.mpm.solver import Particles, simulate
from gns_kan.scene.obstacles import Obstacle, outlines
from gns_kan.scene.sampling import sampled
from gns_kan.scene.shapes import JITTER, Box, Line, extend_past_walls, ground

G = 9.81
MIXED = "columns", "wall", "thrown", "barrier", "slope", "columns", "wall", "thrown", "paddle", "ramps"


class Body(NamedTuple):
    """Both arrays are [particles, dim]."""

    positions: np.ndarray
    velocities: np.ndarray


def gravity(dim: int) -> list[float]:
    return [0.0, -G, 0.0][:dim]


def solve_scene(kind: str, scenes: Scenes, material: Material, index: int, random: np.random.Generator) -> Trajectory:
    """Draw a scene and simulate it. Obstacles come last among its particles, and their fields are 0."""
    body, obstacles = _drawn(MIXED[index % len(MIXED)] if kind == "mixed" else kind, scenes, index, random)
    feature = None
    if angles := scenes.friction_range:
        material = replace(material, friction_angle=random.uniform(min(angles), max(angles)))
        feature = math.tan(math.radians(material.friction_angle))
    bounds = np.array(scenes.bounds)
    output_fields = scenes.output_fields or []
    friction = material.wall_friction
    solids = [sampled(obstacle, "an obstacle", friction, scenes.spacing, bounds, scenes.dt) for obstacle in obstacles]
    solution = simulate(
        Particles(*body),
        material,
        bounds=bounds,
        cell=scenes.box_size / scenes.cells,
        dt=scenes.dt,
        gravity=gravity(scenes.dim),
        solids=solids + walls(bounds, friction),
        output_fields=output_fields,
    )
    frames = list(islice(solution, scenes.frames))
    parts = [np.stack([frame["positions"] for frame in frames])]
    for obstacle, points in zip(obstacles, outlines(obstacles, scenes.spacing, bounds), strict=True):
        parts.append(np.stack([points + obstacle.shift(frame * scenes.dt) for frame in range(scenes.frames)]))
    positions = np.concatenate(parts, axis=1)
    types = np.where(np.arange(positions.shape[1]) < len(body.positions), WATER if kind == "water" else SAND, KINEMATIC)
    padding = (0, 0), (0, positions.shape[1] - len(body.positions)), (0, 0)
    fields = {name: np.pad(np.stack([frame[name] for frame in frames]), padding) for name in output_fields}
    return Trajectory.checked(f"generated scene {index}", positions.astype(np.float32), types, feature, fields=fields)


def _drawn(kind: str, scenes: Scenes, index: int, random: np.random.Generator) -> tuple[Body, list[Obstacle]]:
    column = kind not in ("ramps", "thrown") and (kind not in ("sand", "water") or index % 3 == 1)
    body = _body(scenes, random, column, round_=kind == "water" and not column, lowest=0.9 if kind == "ramps" else 0)
    if kind == "ramps":
        return body, _ramp(scenes, random, body)
    return _from_a_wall(kind, scenes, random, body) if kind in ("wall", "barrier", "paddle", "slope") else (body, [])


def _body(scenes: Scenes, random: np.random.Generator, column: bool, round_: bool, lowest: float) -> Body:
    """A column at rest on the floor, or a block or drop in the air, at least `lowest` of the way up."""
    side = scenes.box_size
    spacing = scenes.spacing
    dim = scenes.dim
    area = random.uniform(0.055, 0.115) * side**2
    aspect = random.uniform(0.6, 2.8 if column else 1.6)
    counts = np.sqrt([area / aspect, area * aspect, area / aspect][:dim]) / spacing * (1.13 if round_ else 1)
    counts = np.round(counts).astype(int)
    place = random.uniform(0, 1, dim)
    place[1] = 0 if column else lowest + place[1] * (1 - lowest if lowest else 0.75)
    lattice = np.indices(counts.tolist()).reshape(dim, -1).T
    if round_:
        lattice = lattice[np.square((lattice + 0.5) / counts - 0.5).sum(axis=1) < 0.25]
    positions = place * (side - counts * spacing) + (lattice + random.uniform(0.3, 0.7, lattice.shape)) * spacing
    velocity = random.uniform([-0.55, -0.4, -0.55][:dim], [0.55, 0.3, 0.55][:dim]) * math.sqrt(G * side) * (not column)
    return Body(positions, np.broadcast_to(velocity * (0.4 if lowest else 1), positions.shape))


def _ramp(scenes: Scenes, random: np.random.Generator, body: Body) -> list[Obstacle]:
    """A ramp under the body, and half of the time a barrier on the floor beyond its lower end."""
    side = scenes.box_size
    radius = 1.25 * scenes.box_size / scenes.cells
    centre = body.positions[:, 0].mean()
    downhill = 1 if centre < side / 2 else -1
    length = random.uniform(0.3, 0.5) * side
    slope = random.uniform(0.25, 0.75)
    along = length * np.array([downhill * math.cos(slope), -math.sin(slope)])
    top = body.positions[:, 1].min() - radius - random.uniform(0.04, 0.1) * side
    start = np.array([centre - random.uniform(0.3, 0.7) * along[0], top])
    bars = [[start, start + along]]
    foot = np.array([start[0] + along[0] + downhill * random.uniform(0.22, 0.35) * side, 0])
    if random.random() < 0.5 and 3 * radius < foot[0] < side - 3 * radius:
        bars.append([foot, foot + np.array([0, random.uniform(0.06, 0.16) * side])])
    return [Obstacle(Line(np.array(bar), radius)) for bar in bars]


def _from_a_wall(kind: str, scenes: Scenes, random: np.random.Generator, column: Body) -> tuple[Body, list[Obstacle]]:
    """The column against a side wall: alone, before a barrier or a paddle, or on a slope."""
    side = scenes.box_size
    sign = random.choice([-1, 1])
    bounds = np.array(scenes.bounds)

    def facing(points: Any) -> np.ndarray:
        return (np.array(points) - [side / 2, 0]) * [sign, 1] + [side / 2, 0]

    points = column.positions - [column.positions[:, 0].min() - (0.5 - JITTER) * scenes.spacing, 0]
    obstacles = []
    foot = points[:, 0].max() + random.uniform(0.02, 0.3) * side
    if kind in ("barrier", "paddle"):
        size = random.uniform([0.06, 0.04], [0.12, 0.2]) * side
        speed = random.uniform(-0.25, 0.1) * math.sqrt(G * side) * (kind == "paddle")
        shape = Box(extend_past_walls(facing([[foot, 0], [foot + size[0], size[1]]]), bounds))
        travel = random.uniform(0.05, 0.15) * side
        obstacles.append(Obstacle(shape, np.array([sign * speed, 0]), travel / (abs(speed) or 1)))
    elif kind == "slope":
        top, toe = random.uniform([0.1, 0.4], [0.35, 0.8]) * side
        profile = np.array([[0, top], [random.uniform(0, 0.3) * side, top * random.uniform(0.7, 1)], [toe, 0]])
        obstacles.append(Obstacle(ground(facing(profile), bounds)))
        points[:, 1] += profile[:2, 1].mean() - 0.1 * side
    points = facing(points)
    for obstacle in obstacles:
        points = points[obstacle.distance(points) > (0.5 - JITTER) * scenes.spacing]
    points = points[(points[:, 1] > 0) & (points[:, 1] < side)]
    return Body(points, np.zeros_like(points)), obstacles
