"""The scene file, which docs/scenes.md describes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import QhullError

from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import FRICTION, Metadata
from gns_kan.data.spacing import measure_packing
from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES
from gns_kan.runtime.errors import InputError
from gns_kan.scene.entries import Entry
from gns_kan.scene.points import Points, read_points
from gns_kan.scene.scene import Part, Scene, SceneMaterial
from gns_kan.scene.shapes import Box, Cloud, Line, Polygon, Shape, Surface, ground, sunk

FORMAT_VERSION = 1
SECTIONS: dict[str, tuple[Any, list[str], list[str]]] = {
    "bodies": ("body", ["box", "ball", "polygon", "points"], ["material", "velocity"]),
    "obstacles": ("obstacle", ["box", "ball", "polygon", "terrain"], ["velocity", "until"]),
    "inlets": ("inlet", ["box"], ["material", "velocity", "until"]),
    "outlets": ("outlet", ["box", "ball", "polygon"], []),
}
"""Each section's role, the shapes that its entries may have, and their other fields."""


def read_scene(
    path: Path,
    metadata: Metadata,
    features: Sequence[str],
    types: Sequence[int],
    check: Callable[[Metadata, str], None] | None = None,
) -> Scene:
    """For a model with that `metadata` and those material `features`, which has seen the particle `types`.

    `check` may refuse the scene's metadata, given the place to name, before any work is done with it.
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
        top["spacing"].number(metadata.radius / 10, metadata.radius)  # or each would see hundreds of others, or none
    if metadata.spacing is None:
        root.refuse("the model does not know how far apart its particles were in training; give `spacing`")
    entries = top["materials"].fields() if "materials" in top else {}
    materials = {name: _substance(entry, features, types) for name, entry in entries.items()}
    if not materials:
        entries = {"default": root._replace(keys=("materials",))}
        materials = {"default": _substance(entries["default"], features, types, {})}
    parts: dict[str, Part] = {}
    for section in SECTIONS:
        for name, entry in (top[section].fields() if section in top else {}).items():
            if name in parts:
                entry.refuse(f"the name {name} is given twice")
            parts[name] = _part(entry, section, list(materials), metadata)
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


def _substance(entry: Entry, features: Sequence[str], types: Sequence[int], given: Any = None) -> SceneMaterial:
    names = material_keys(features)
    fields = entry.fields(["type", *names]) if given is None else given
    moving = [kind for kind in types if kind != KINEMATIC]
    if "type" not in fields and len(moving) != 1:
        entry.refuse(f"give each material its `type`, as the model knows several: {moving}")
    kind = fields["type"].number(0, PARTICLE_TYPES - 1) if "type" in fields else moving[0]
    if kind == KINEMATIC or kind != int(kind):
        entry.refuse(f"type must be a whole number other than {KINEMATIC}, which is that of obstacles")
    values = []
    for name, feature in zip(names, features, strict=True):
        if name not in fields:
            values.append(1.0 if feature == RELATIVE_MASS else math.nan)
        elif feature == FRICTION:
            values.append(math.tan(math.radians(fields[name].number(0, 89))))
        else:
            values.append(fields[name].number())
    return SceneMaterial(int(kind), values)


def _part(entry: Entry, section: str, materials: list[str], metadata: Metadata) -> Part:
    role, shapes, others = SECTIONS[section]
    fields = entry.fields([*shapes, *others], ["velocity"] * (role == "inlet"))
    if len(kinds := [kind for kind in shapes if kind in fields]) != 1:
        entry.refuse(f"expected one shape: {' or '.join(shapes)}")
    velocity = fields["velocity"].vector(metadata.dim) if "velocity" in fields else np.zeros(metadata.dim)
    if role == "inlet" and not velocity.any():
        fields["velocity"].refuse("an inlet's velocity cannot be 0")
    own_features: dict[int, np.ndarray] = {}
    if kinds == ["points"]:
        points, own, own_features = _file(fields["points"], metadata.dim, metadata.material_names or [])
        if own is not None and "velocity" in fields:
            fields["velocity"].refuse("the file has velocities too; give them once")
        velocity, shape = velocity if own is None else own, _cloud(entry, points, metadata)
    else:
        shape = _shape(kinds[0], fields[kinds[0]], metadata, role == "obstacle", velocity)
    material = ""
    if "material" in others:
        material = fields["material"].text() if "material" in fields else materials[0] * (len(materials) == 1)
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


def _file(entry: Entry, dim: int, features: Sequence[str] = ()) -> Points:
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


def _shape(kind: str, entry: Entry, metadata: Metadata, solid: bool, velocity: np.ndarray) -> Shape:
    bounds, dim, up = np.array(metadata.bounds), metadata.dim, metadata.down[0]
    if kind == "box":
        corners = entry.ranges(bounds).T
        return Box(np.where(velocity == 0, sunk(corners, bounds), corners) if solid else corners)
    if kind == "ball":
        fields = entry.fields(["centre", "center", "radius"], ["radius"])
        centre = fields.get("centre") or fields.get("center") or entry.refuse("centre is missing")
        return Line(np.tile(centre.vector(dim), (2, 1)), fields["radius"].number(0))
    depth, across = None, 1 if up == 2 else 2
    if dim == 3:
        ends = sunk(bounds.T, bounds).T if solid and velocity[across] == 0 else bounds
        depth, bounds = (across, ends[across, 0], ends[across, 1]), np.delete(bounds, across, axis=0)
    if kind == "polygon":
        return Polygon(entry.points(2, 3), depth)
    profile = _file(entry, dim).positions if entry.is_text else entry.points(2, 2)
    if profile.shape[1] == 3:
        try:
            return Surface(profile, up, metadata.bounds[up][0])
        except QhullError:
            entry.refuse("its points span no area")
    if len(profile) < 2 or not ((np.diff(profile[:, 0]) >= 0).all() or (np.diff(profile[:, 0]) <= 0).all()):
        entry.refuse("expected two points or more, in order along x")
    return ground(profile, bounds, depth)
