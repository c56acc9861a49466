"""Random scenes: columns that collapse, blocks and drops that are thrown, and obstacles in their way."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gns_kan.data.trajectory import KINEMATIC, SAND, WATER, Trajectory
from gns_kan.mpm.obstacles import Bar
from gns_kan.mpm.settings import Material, Scenes
from gns_kan.mpm.solver import simulate

G = 9.81


class Body(NamedTuple):
    """Each [particles, dim]."""

    positions: np.ndarray
    velocities: np.ndarray


def gravity(dim: int) -> list[float]:
    return [0.0, -G, 0.0][:dim]


def solve_scene(kind: str, scenes: Scenes, material: Material, index: int, random: np.random.Generator) -> Trajectory:
    """Draw a scene and simulate it. Obstacles come last among its particles."""
    column = kind == "columns" or (kind != "ramps" and index % 3 == 1)
    body = _body(scenes, random, column, round_=kind == "water" and not column, lowest=0.9 if kind == "ramps" else 0)
    bars = _obstacles(scenes, random, body) if kind == "ramps" else []
    feature = None
    if angles := scenes.friction_range:
        material = replace(material, friction_angle=random.uniform(min(angles), max(angles)))
        feature = math.tan(math.radians(material.friction_angle))
    moving = simulate(
        *body,
        material,
        box_size=scenes.box_size,
        cells=scenes.cells,
        frames=scenes.frames,
        dt=scenes.dt,
        gravity=gravity(scenes.dim),
        obstacles=bars,
    )
    fixed = np.concatenate([moving[0, :0], *(bar.outline(scenes.box_size / scenes.cells / 2) for bar in bars)])
    fixed = fixed[((fixed >= 0) & (fixed <= scenes.box_size)).all(axis=1)]
    positions = np.concatenate([moving, np.broadcast_to(fixed, (scenes.frames, *fixed.shape))], axis=1)
    types = np.repeat([WATER if kind == "water" else SAND, KINEMATIC], [moving.shape[1], len(fixed)])
    return Trajectory.checked(f"generated scene {index}", positions.astype(np.float32), types, feature)


def _body(scenes: Scenes, random: np.random.Generator, column: bool, round_: bool, lowest: float) -> Body:
    """A column at rest on the floor, or a block or drop in the air, at least `lowest` of the way up."""
    side, spacing, dim = scenes.box_size, scenes.box_size / scenes.cells / 2, scenes.dim
    area, aspect = random.uniform(0.055, 0.115) * side**2, random.uniform(*((0.6, 2.8) if column else (0.6, 1.6)))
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


def _obstacles(scenes: Scenes, random: np.random.Generator, body: Body) -> list[Bar]:
    """A ramp under the body, and half of the time a barrier on the floor beyond its lower end."""
    side, radius = scenes.box_size, 1.25 * scenes.box_size / scenes.cells
    centre = body.positions[:, 0].mean()
    downhill = 1 if centre < side / 2 else -1
    length, slope = random.uniform(0.3, 0.5) * side, random.uniform(0.25, 0.75)
    along = length * np.array([downhill * math.cos(slope), -math.sin(slope)])
    top = body.positions[:, 1].min() - radius - random.uniform(0.04, 0.1) * side
    start = np.array([centre - random.uniform(0.3, 0.7) * along[0], top])
    bars = [Bar(start, start + along, radius)]
    foot = np.array([bars[0].end[0] + downhill * random.uniform(0.22, 0.35) * side, 0])
    if random.random() < 0.5 and 3 * radius < foot[0] < side - 3 * radius:
        bars.append(Bar(foot, foot + np.array([0, random.uniform(0.06, 0.16) * side]), radius))
    return bars
