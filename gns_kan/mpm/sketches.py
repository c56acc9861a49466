"""The geometry of the scenes that the packaged models are trained on. Lengths are in particle spacings."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from gns_kan.scene.obstacles import Obstacle
from gns_kan.scene.shapes import Box, Line, Polygon, Shape, extend_past_walls, ground
from gns_kan.scene.terrain import Raster, Release

DEEP = 1000.0
"""A solid that stands on the ground goes on this far below it."""


@dataclass
class Sketch:
    """One body and what is around it. The last axis is up, and the flow goes mostly along the first."""

    body: Shape
    thickness: float
    size: list[float]
    """Of the box, which begins at 0."""
    velocity: np.ndarray | float = 0.0
    terrain: Shape | None = None
    obstacles: list[Obstacle] = field(default_factory=list)
    is_cut: bool = False
    """Whether its steep face should be near to standing by cohesion."""
    least_friction_angle: float = 0.0
    smooth_walls: list[str] = field(default_factory=list)

    @property
    def bounds(self) -> np.ndarray:
        return np.column_stack([np.zeros(len(self.size)), self.size])


def log_uniform(random: Generator, lowest: float, highest: float) -> float:
    return math.exp(random.uniform(math.log(lowest), math.log(highest)))


def _polygon(*corners: tuple[float, float]) -> Polygon:
    return Polygon(np.array(corners, dtype=np.float64))


def column(random: Generator, area: float) -> Sketch:
    """Against the wall, or on its own. No 2D body has much more than that `area`."""
    height = log_uniform(random, 18, 105)
    width = float(np.clip(height / log_uniform(random, 0.35, 8), 6, area / height))
    left = random.uniform(5, 2 * height) if random.random() < 0.15 else 0
    body = Box(np.array([[left, 0], [left + width, height]]))
    return Sketch(body, height, [left + width + 6 * height, 2 * height], is_cut=random.random() < 0.3)


def bank(random: Generator, area: float) -> Sketch:
    """A slope or a cut, at times on a foundation of the same soil."""
    height = log_uniform(random, 18, min(90, math.sqrt(area)))
    angle = math.radians(min(90, random.uniform(25, 110)))
    run = height / math.tan(angle)
    crest = max(0.3 * height, min(height * random.uniform(0.6, 2.2), area / height - run / 2))
    base = height * random.uniform(0.15, 0.4) if random.random() < 0.3 else 0
    end = crest + run + (height * random.uniform(0.8, 2) if base else 0)
    body = _polygon((0, 0), (end, 0), (end, base), (crest + run, base), (crest, height), (0, height))
    length = end if base else end + 5 * height
    return Sketch(body, height, [length, 2 * height], is_cut=angle > 1 and random.random() < 0.6)


def pile(random: Generator, area: float) -> Sketch:
    """At rest, or nearly: a heap, or the fill of a bin."""
    height = log_uniform(random, 8, 100)
    if random.random() < 0.4:
        width = min(height * log_uniform(random, 0.5, 6), area / height)
        return Sketch(Box(np.array([[0, 0], [width, height]])), height, [round(width), 2 * height])
    angle = random.uniform(10, 38)
    height = min(height, math.sqrt(area * math.tan(math.radians(angle))))
    run = height / math.tan(math.radians(angle))
    top = random.uniform(0, height) * (random.random() < 0.5)
    left = run + 20 if random.random() < 0.6 else 0
    body = _polygon((max(0, left - run), 0), (left + top + run, 0), (left + top, height), (left, height))
    return Sketch(body, height, [left + top + 2 * run + 20, 2 * height], least_friction_angle=angle)


def thrown(random: Generator, area: float) -> Sketch:
    size = np.minimum([log_uniform(random, 14, 70), log_uniform(random, 14, 60)], math.sqrt(area))
    corner = np.array([random.uniform(0, 60), random.uniform(0, 50) * (random.random() < 0.7)])
    velocity = np.array([random.uniform(-2, 9), random.uniform(-4, 2) * (corner[1] > 0)])
    body: Shape = Box(np.stack([corner, corner + size]))
    if random.random() < 0.3:
        body = Line(np.tile(corner + size.mean() / 2, (2, 1)), size.mean() / 2)
    return Sketch(body, size[1], [random.uniform(200, 450), 220], velocity)


def hillside(random: Generator, drop: float, flat: float) -> np.ndarray:
    """[points, 2]: a profile that falls by `drop`, and ends in level ground or a counter slope, `flat` long."""
    falls = random.dirichlet([2] * random.integers(1, 4)) * drop
    angles = np.radians(random.uniform(14, 52, len(falls)))
    if random.random() < 0.6:
        angles = np.sort(angles)[::-1]
    steps = [(fall / math.tan(angle), -fall) for fall, angle in zip(falls, angles, strict=True)]
    if random.random() < 0.3:  # a plateau behind a steep scarp
        steps[:0] = [(random.uniform(5, 25), 0), (random.uniform(0, 12), -random.uniform(8, 30))]
    if random.random() < 0.25:  # a bench, or a cliff
        bench = (random.uniform(10, 40), 0) if random.random() < 0.7 else (0.5, -random.uniform(5, 20))
        steps.insert(random.integers(1, len(steps) + 1), bench)
    valley = flat * random.uniform(0.1, 0.6)
    tilt = math.tan(math.radians(random.uniform(-8, 35))) if random.random() < 0.35 else 0
    steps += [(valley, 0), (flat - valley, min(tilt * (flat - valley), drop))]
    profile = np.cumsum([(0, 0), *steps], axis=0)
    if random.random() < 0.6:
        along = np.arange(0, profile[-1, 0], 2.0)
        heights = gaussian_filter1d(np.interp(along, *profile.T), log_uniform(random, 1, 10), mode="nearest")
        profile = np.column_stack([along, heights + _bumps(random, along.shape)])
    profile[:, 1] += random.choice([0, random.uniform(0, 8)]) - profile[:, 1].min()
    return profile


def _bumps(random: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Smooth noise on nodes that are 2 apart, with slopes of up to about 0.2."""
    noise = gaussian_filter(random.standard_normal(shape), log_uniform(random, 2, 12))
    return noise / np.diff(noise, axis=0).std() * 2 * max(0, random.uniform(-0.05, 0.14))


def slide(random: Generator, area: float) -> Sketch:
    """A slab, a lens or a wedge on a hillside."""
    drop = log_uniform(random, 25, 160)
    thickness = log_uniform(random, 9, 60)
    profile = hillside(random, drop, 70 + 1.5 * drop + 2 * thickness)
    length = min(thickness * log_uniform(random, 1.2, 9), area / thickness, 0.5 * profile[-1, 0])
    start = random.uniform(0, 30) * (random.random() < 0.6)
    along = np.linspace(0, 1, 25)
    base = np.interp(start + length * along, *profile.T)
    kind = random.choice(["slab", "lens", "wedge"])
    top = base + thickness * (np.sin(np.pi * along) ** random.uniform(0.4, 1) if kind == "lens" else 1)
    if kind == "wedge":
        crest = random.uniform(0.2, 0.95)
        level = min(base[0] + thickness * random.uniform(0, 0.7), np.interp(crest, along, base) + 1.3 * thickness)
        top = np.interp(along, [0, crest, 1], [max(level, base[0]), level, base[-1]])
        top = np.maximum(top, base + 0.6 * thickness * np.sin(np.pi * along))
    outline = np.column_stack([start + length * along, top])
    body = Polygon(np.concatenate([outline, [[start + length, 0], [start, 0]]]))
    sketch = Sketch(body, float((top - base).max()), [profile[-1, 0], max(top.max(), profile[:, 1].max()) + 60])
    return replace(sketch, terrain=ground(profile, sketch.bounds))


def pool(random: Generator, area: float) -> Sketch:
    """Still water, or water with a step, a tilt or a hump in its surface, at times over a beach."""
    depth = log_uniform(random, 8, 105)
    width = round(min(depth * log_uniform(random, 0.5, 12), area / depth))
    along = np.linspace(0, 1, 41)
    wave = random.choice(
        [along < random.uniform(0.15, 0.5), 1 - along, np.exp(-(((along - random.random()) * 8) ** 2))]
    )
    top = depth + wave * log_uniform(random, 3, 50) * (random.random() < 0.55)
    body = Polygon(np.concatenate([np.column_stack([width * along, top]), [[width, 0], [0, 0]]]))
    sketch = Sketch(body, depth, [width, 2 * top.max() + 20])
    if random.random() < 0.4:
        beach = np.array([[0, 0], [width * random.uniform(0.2, 0.7), 0], [width, depth * random.uniform(0.5, 1.6)]])
        sketch.terrain = ground(beach, sketch.bounds)
    return sketch


def ground_level(sketch: Sketch, place: np.ndarray) -> float:
    if sketch.terrain is None:
        return 0.0
    heights = np.arange(0, sketch.size[-1], 0.5)
    points = np.column_stack([np.tile(place, (len(heights), 1)), heights])
    return float(heights[np.argmax(sketch.terrain.distance(points) >= 0)])


def add_barrier(sketch: Sketch, random: Generator) -> None:
    """A wall, a dam or a boulder, where the flow is likely to get, or right against the body."""
    lowest, highest = sketch.body.span()
    fall = highest[-1] - ground_level(sketch, np.append(0.7 * sketch.size[0], lowest[1:-1]))
    gap = fall * random.uniform(0.05, 1.3) if random.random() < 0.9 else 0
    front = min(highest[0] + gap, sketch.size[0] - 10)
    middle = (lowest + highest)[1:-1] / 2
    foot = ground_level(sketch, np.append(front, middle))
    top = foot + log_uniform(random, 4, max(12, 1.3 * sketch.thickness))
    back = front + max(4, random.uniform(-2, 14))
    kind = random.choice(["wall", "dam", "boulder"], p=[0.65, 0.23, 0.12])
    lean = (top - foot) * random.uniform(0.2, 2) * (kind == "dam")
    corners = [(front, -DEEP), (front, foot), (front + lean, top), (back + lean, top), (back + 2 * lean, foot)]
    shape: Shape = _polygon(*corners, (back + 2 * lean, -DEEP))
    if kind == "boulder":
        radius = min(20, top - foot)
        shape = Line(np.tile([front + radius, *middle, foot + radius * random.uniform(-0.3, 0.7)], (2, 1)), radius)
    elif len(middle):
        centre = middle[0] + random.uniform(-0.4, 0.4) * (highest - lowest)[1]
        half = log_uniform(random, 3, 70)
        shape = replace(shape, depth=(1, centre - half, centre + half))  # type: ignore[type-var]
        if kind == "wall" and random.random() < 0.5:  # at an angle to the flow
            turn = random.uniform(-1, 1)
            axes = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
            plan = np.array([[0, -half], [back - front, -half], [back - front, half], [0, half]]) @ axes
            shape = Polygon(plan + np.array([front + half * abs(math.sin(turn)) / 2, centre]), (2, -DEEP, top))
    sketch.obstacles.append(Obstacle(shape))


def add_paddle(sketch: Sketch, random: Generator) -> None:
    """A blade that pushes into the body, or a wall that draws back from it."""
    lowest, highest = sketch.body.span()
    speed = log_uniform(random, 0.3, 3) * random.choice([-1, 1], p=[0.7, 0.3])
    front = min(highest[0], sketch.size[0] - 6) + random.uniform(0, 25) * (speed < 0)
    travel = min(random.uniform(8, 60), max(1, front / 2 - 6) if speed < 0 else math.inf, 25 * abs(speed))
    bottom = -20 if random.random() < 0.8 else random.uniform(5, 20)
    corners = extend_past_walls(sketch.bounds.T, sketch.bounds)
    corners[:, 0] = front, front + random.uniform(4, 12)
    corners[:, -1] = bottom, max(bottom + 8, highest[-1] * random.uniform(0.4, 1.5))
    sketch.obstacles.append(Obstacle(Box(corners), speed * np.eye(len(lowest))[0], travel / abs(speed)))


def in_a_flume(section: Sketch, width: int) -> Sketch:
    """A 2D sketch in 3D, between side walls."""

    def extruded(shape: Shape, near: float, far: float) -> Shape:
        if isinstance(shape, Polygon):
            return replace(shape, depth=(1, near, far))
        return Box(np.insert(shape.span(), 1, [near, far], axis=1))

    return replace(
        section,
        body=extruded(section.body, 0, width),
        size=[section.size[0], width, section.size[1]],
        velocity=np.insert(np.zeros(2) + section.velocity, 1, 0),
        terrain=section.terrain and extruded(section.terrain, -DEEP, DEEP),
    )


def _plan(random: Generator, centre: np.ndarray, size: np.ndarray) -> Polygon:
    """A rectangle, an ellipse or an uneven outline, of about that `size` [2]."""
    corners = int(random.choice([4, 7, 20]))
    turns = 2 * np.pi * (np.arange(corners) + 0.5) / corners
    radii = {4: 0.707, 7: random.uniform(0.45, 0.72, (7, 1)), 20: 0.56}[corners]
    turn = random.uniform(0, np.pi) * (random.random() < 0.5)
    axes = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
    return Polygon(centre + (np.column_stack([np.cos(turns), np.sin(turns)]) * radii * size) @ axes)


def tower(random: Generator, volume: float) -> Sketch:
    """A 3D column on level ground, or a quarter of a larger one in a smooth corner."""
    height = log_uniform(random, 14, 80)
    side = float(np.clip(height / log_uniform(random, 0.4, 4), 9, math.sqrt(volume / height)))
    room = side + 3.5 * height
    if random.random() < 0.45:
        body = Box(np.array([[0, 0, 0], [side, side * random.uniform(0.7, 1.2), height]]))
        return Sketch(
            body, height, [room, room, 2 * height], is_cut=random.random() < 0.3, smooth_walls=["x_min", "y_min"]
        )
    plan = _plan(random, np.array([room, room]) * 0.8, side * random.uniform(0.8, 1.2, 2))
    lift = random.uniform(0, 25) * (random.random() < 0.2)
    velocity = np.append(random.uniform(-4, 4, 2), 0) * (lift > 0)
    return Sketch(replace(plan, depth=(2, lift, lift + height)), height, [1.6 * room, 1.6 * room, 3 * height], velocity)


def landslide(random: Generator, volume: float) -> Sketch:
    """A release area on a hillside that has a valley or a spur, and bumps."""
    drop = log_uniform(random, 22, 120)
    depth = log_uniform(random, 6, 28)
    side = min(depth * log_uniform(random, 1.2, 6), math.sqrt(volume / depth))
    profile = hillside(random, drop, 60 + drop + 2 * depth)
    size = [profile[-1, 0] + 30, 2 * side + 150]
    x, y = np.meshgrid(np.arange(0, size[0] + 2, 2), np.arange(0, size[1] + 2, 2), indexing="ij")
    across = y - size[1] / 2 - random.uniform(0, 15) * np.sin(x / random.uniform(15, 60))
    heights = np.interp(x - 30 + random.uniform(-0.6, 0.6) * (y - size[1] / 2), *profile.T)
    valley = 1 - np.exp(-((across / random.uniform(15, 60)) ** 2))
    heights += valley * random.uniform(-8, 35) * (random.random() < 0.65) * (heights / drop).clip(random.random(), 1)
    heights += _bumps(random, heights.shape)
    terrain = Raster(np.zeros(2), np.full(2, 2.0), heights - heights.min() + 1, 2)
    centre = np.array([side + random.uniform(10, 40), size[1] / 2 + random.uniform(-15, 15)])
    stretch = random.uniform(0.7, 1.4)
    body = Release(_plan(random, centre, side * np.array([stretch, 1 / stretch])), depth, terrain)
    return Sketch(body, depth, [*size, terrain.corners[1, 2] + depth + 40], terrain=terrain)
