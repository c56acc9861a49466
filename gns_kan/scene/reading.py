"""The scene file, which docs/scenes.md describes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import QhullError

from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import FRICTION, Metadata
from gns_kan.data.spacing import measure_packing
from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES
from gns_kan.runtime.errors import InputError
from gns_kan.scene.entries import Entry
from gns_kan.scene.points import Points, read_points
from gns_kan.scene.scene import Part, Role, Scene, SceneMaterial
from gns_kan.scene.shapes import Box, Cloud, Line, Polygon, Shape, Surface, extend_past_walls, ground

FORMAT_VERSION = 1


class Section(NamedTuple):
    """What the entries of one section of the file may hold."""

    role: Role
    shapes: list[str]
    other_fields: list[str]


SECTIONS = {
    "bodies": Section("body", ["box", "ball", "polygon", "points"], ["material", "velocity"]),
    "obstacles": Section("obstacle", ["box", "ball", "polygon", "terrain"], ["velocity", "until"]),
    "inlets": Section("inlet", ["box"], ["material", "velocity", "until"]),
    "outlets": Section("outlet", ["box", "ball", "polygon"], []),
}


def read_scene(
    path: Path,
    metadata: Metadata,
    features: Sequence[str],
    types: Sequence[int],
    check: Callable[[Metadata, str], None] | None = None,
) -> Scene:
    """Read a scene for a model with that `metadata` and those material `features`, which has seen the particle `types`.

    `check(metadata, place)` may refuse a spacing that the scene gives, before any particles are made with it.
    """
    root = Entry.read(path)
    top = root.fields(["bounds", "materials", *SECTIONS, "spacing", "seed", "solver", "format_version"])
    if "format_version" in top and top["format_version"].number() > FORMAT_VERSION:
        top["format_version"].refuse("this version needs a newer gns-kan")
    solver = {name: entry.number() for name, entry in top["solver"].fields().items()} if "solver" in top else {}
    training_size = float(np.diff(metadata.bounds).max())
    if "bounds" in top:
        metadata = _with_bounds(top["bounds"], metadata)
    metadata = replace(
        metadata, material_names=list(features), solver=(metadata.solver or {}) | solver or None, source={}
    )
    if "spacing" in top:
        metadata = replace(metadata, spacing=top["spacing"].number(0))
        if check:
            check(metadata, top["spacing"].place)
        # Outside this range a particle would have hundreds of neighbours, or none.
        top["spacing"].number(metadata.radius / 10, metadata.radius)
    if metadata.spacing is None:
        root.refuse("the model does not know how far apart its particles were in training; give `spacing`")
    entries = top["materials"].fields() if "materials" in top else {}
    known = ["type", *material_keys(features)]
    materials = {name: _read_material(entry, entry.fields(known), features, types) for name, entry in entries.items()}
    if not materials:
        entries = {"default": root._replace(keys=("materials",))}
        materials = {"default": _read_material(entries["default"], {}, features, types)}
    parts: dict[str, Part] = {}
    for section in SECTIONS:
        for name, entry in (top[section].fields() if section in top else {}).items():
            if name in parts:
                entry.refuse(f"the name {name} is given twice")
            parts[name] = _read_part(entry, section, list(materials), metadata)
    if not any(part.role in ("body", "inlet") for part in parts.values()):
        root.refuse("has no bodies and no inlets")
    for part in parts.values():
        for column, value in enumerate(materials[part.material].features if part.material else []):
            if math.isnan(value) and column not in part.own_features:
                entries[part.material].refuse(f"the model needs each material's {material_keys(features)[column]}")
    seed = int(top["seed"].number(0, 2**32)) if "seed" in top else 0
    scene = Scene(path, metadata, materials, list(parts.values()), seed, training_size)
    scene.check()
    return scene


def _with_bounds(entry: Entry, metadata: Metadata) -> Metadata:
    """Both sides of an axis that the scene bounds are walls. The other axes are as in training."""
    bounds = entry.ranges(np.array(metadata.bounds))
    walls = metadata.walls
    if walls:
        walls = [[True, True] if axis in entry.fields() else sides for axis, sides in zip("xyz", walls, strict=False)]
    return replace(metadata, bounds=bounds.tolist(), walls=walls)


def material_keys(features: Sequence[str]) -> list[str]:
    """What a scene and its parameters call a model's material features."""
    return ["friction_angle" if name == FRICTION else name for name in features]


def _read_material(
    entry: Entry, fields: dict[str, Entry], features: Sequence[str], types: Sequence[int]
) -> SceneMaterial:
    moving = [kind for kind in types if kind != KINEMATIC]
    if "type" not in fields and len(moving) != 1:
        entry.refuse(f"give each material its `type`, as the model knows several: {moving}")
    kind = fields["type"].number(0, PARTICLE_TYPES - 1) if "type" in fields else moving[0]
    if kind == KINEMATIC or kind != int(kind):
        entry.refuse(f"type must be a whole number other than {KINEMATIC}, which is that of obstacles")
    values = []
    for name, feature in zip(material_keys(features), features, strict=True):
        if name not in fields:
            values.append(1.0 if feature == RELATIVE_MASS else math.nan)
        elif feature == FRICTION:
            values.append(math.tan(math.radians(fields[name].number(0, 89))))
        else:
            values.append(fields[name].number())
    return SceneMaterial(int(kind), values)


def _read_part(entry: Entry, section: str, materials: list[str], metadata: Metadata) -> Part:
    role, shapes, other_fields = SECTIONS[section]
    fields = entry.fields([*shapes, *other_fields], needed=["velocity"] if role == "inlet" else [])
    if len(kinds := [kind for kind in shapes if kind in fields]) != 1:
        entry.refuse(f"expected one shape: {' or '.join(shapes)}")
    velocity = fields["velocity"].vector(metadata.dim) if "velocity" in fields else np.zeros(metadata.dim)
    if role == "inlet" and not velocity.any():
        fields["velocity"].refuse("an inlet's velocity cannot be 0")
    own_features: dict[int, np.ndarray] = {}
    if kinds == ["points"]:
        points, own_velocities, own_features = _read_points_file(
            fields["points"], metadata.dim, metadata.material_names or []
        )
        if own_velocities is not None:
            if "velocity" in fields:
                fields["velocity"].refuse("the file has velocities too; give them once")
            velocity = own_velocities
        shape = _cloud(entry, points, metadata)
    else:
        shape = _read_shape(kinds[0], fields[kinds[0]], metadata, role == "obstacle", velocity)
    material = ""
    if "material" in other_fields:
        if "material" in fields:
            material = fields["material"].text()
        elif len(materials) == 1:
            material = materials[0]
        if material not in materials:
            problem = f"the material {material!r} is unknown" if material else "material is missing"
            entry.refuse(f"{problem}; the scene has {', '.join(materials)}")
    return Part(
        name=entry.keys[-1],
        place=entry.place,
        role="terrain" if kinds == ["terrain"] else role,
        shape=shape,
        velocity=velocity,
        until=fields["until"].number(0) if "until" in fields else math.inf,
        material=material,
        own_features=own_features,
    )


def _read_points_file(entry: Entry, dim: int, features: Sequence[str] = ()) -> Points:
    path = entry.file.parent / Path(entry.text()).expanduser()
    try:
        return read_points(path, dim, features)
    except InputError as error:
        entry.refuse(str(error))


def _cloud(entry: Entry, points: np.ndarray, metadata: Metadata) -> Shape:
    assert metadata.spacing
    packing = measure_packing(points) if len(points) > 100 else None
    if packing and not 0.8 < packing.spacing / metadata.spacing < 1.25:
        entry.refuse(
            f"its points are {packing.spacing:.4g} apart, and the model's {metadata.spacing:g}; check their unit"
        )
    return Cloud(points, metadata.spacing)


def _read_shape(kind: str, entry: Entry, metadata: Metadata, solid: bool, velocity: np.ndarray) -> Shape:
    bounds = np.array(metadata.bounds)
    dim = metadata.dim
    up = metadata.down[0]
    if kind == "box":
        corners = entry.ranges(bounds).T
        return Box(np.where(velocity == 0, extend_past_walls(corners, bounds), corners) if solid else corners)
    if kind == "ball":
        fields = entry.fields(["centre", "center", "radius"], ["radius"])
        centre = fields.get("centre") or fields.get("center") or entry.refuse("centre is missing")
        return Line(np.tile(centre.vector(dim), (2, 1)), fields["radius"].number(0))
    depth = None
    if dim == 3:  # a polygon or a profile is a section, and goes from wall to wall across it
        across = 1 if up == 2 else 2
        ends = extend_past_walls(bounds.T, bounds).T if solid and velocity[across] == 0 else bounds
        depth = across, ends[across, 0], ends[across, 1]
        bounds = np.delete(bounds, across, axis=0)
    if kind == "polygon":
        return Polygon(entry.points(2, 3), depth)
    profile = _read_points_file(entry, dim).positions if entry.is_text else entry.points(2, 2)
    if profile.shape[1] == 3:
        try:
            return Surface(profile, up, metadata.bounds[up][0])
        except QhullError:
            entry.refuse("its points span no area")
    if len(profile) < 2 or not ((np.diff(profile[:, 0]) >= 0).all() or (np.diff(profile[:, 0]) <= 0).all()):
        entry.refuse("expected two points or more, in order along x")
    return ground(profile, bounds, depth)
