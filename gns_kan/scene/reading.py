"""The scene file, which docs/scenes.md describes."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import QhullError

from gns_kan.data.conversion.sources import Series
from gns_kan.data.metadata import FRICTION, Metadata
from gns_kan.data.neighbours import particle_spacing
from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES, SAND, Trajectory
from gns_kan.runtime.errors import InputError
from gns_kan.scene.entries import Entry
from gns_kan.scene.scene import Part, Scene, Substance
from gns_kan.scene.shapes import Box, Cloud, Line, Polygon, Shape, Surface, ground, sunk

FORMAT_VERSION = 1
SECTIONS: dict[str, tuple[Any, list[str], list[str]]] = {
    "bodies": ("body", ["box", "ball", "polygon", "points"], ["material", "velocity"]),
    "obstacles": ("obstacle", ["box", "ball", "polygon", "terrain"], ["velocity", "until"]),
    "inlets": ("inlet", ["box"], ["material", "velocity", "until"]),
    "outlets": ("outlet", ["box", "ball", "polygon"], []),
}
"""Each section's role, the shapes that its entries may have, and their other fields."""


def read_scene(path: Path, metadata: Metadata, features: Sequence[str], types: Sequence[int]) -> Scene:
    """For a model with that `metadata` and those material `features`, which has seen the particle `types`."""
    root = Entry.read(path)
    top = root.fields(["bounds", "materials", *SECTIONS, "spacing", "seed", "solver", "format_version"])
    if "format_version" in top and top["format_version"].number() > FORMAT_VERSION:
        top["format_version"].refuse("this version needs a newer gns-kan")
    solver = {name: entry.number() for name, entry in top["solver"].fields().items()} if "solver" in top else {}
    metadata = replace(
        metadata,
        bounds=top["bounds"].ranges(np.array(metadata.bounds)).tolist() if "bounds" in top else metadata.bounds,
        spacing=top["spacing"].number(metadata.radius / 100) if "spacing" in top else metadata.spacing,
        solver=(metadata.solver or {}) | solver or None,
        source={},
    )
    if metadata.spacing is None:
        root.refuse("the model does not know how far apart its particles were in training; give `spacing`")
    entries = top["materials"].fields() if "materials" in top else {}
    materials = {name: _substance(entry, features, types) for name, entry in entries.items()}
    materials = materials or {"default": _substance(root._replace(keys=("materials",)), features, types, {})}
    parts: dict[str, Part] = {}
    for section in SECTIONS:
        for name, entry in (top[section].fields() if section in top else {}).items():
            if name in parts:
                entry.refuse(f"the name {name} is given twice")
            parts[name] = _part(entry, section, list(materials), metadata)
    if not any(part.role in ("body", "inlet") for part in parts.values()):
        root.refuse("has no bodies and no inlets")
    seed = int(top["seed"].number(0, 2**32)) if "seed" in top else 0
    scene = Scene(path, metadata, materials, list(parts.values()), seed)
    scene.check()
    return scene


def read_points(path: Path, dim: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions [points, dim] in a file of one frame, and the velocities if it has columns vx, vy and so on."""
    series, axes = Series(str(path), [(None, path)]), "xyz"[:dim]
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    frames = series.frames([])
    frame = next(frames)
    if next(frames, None) is not None:
        raise InputError(f"{path}: holds several frames, expected one")
    if dim == 3 and "z" not in frame.columns:
        raise InputError(f"{path}: has no column z")
    for name in ("z",) * (dim == 2) + ("type",):
        if len(np.unique(frame.columns.get(name, []))) > 1:
            raise InputError(f"{path}: its points differ in {name}, expected {dim}D points of one kind")
    names, patterns = (
        list(axes),
        [rf"\s*v(el|elocity|elocities)?[_: -]?({axis}|{k})\b.*" for k, axis in enumerate(axes)],
    )
    found = [next((name for name in frame.unused if re.fullmatch(each, name, re.I)), "") for each in patterns]
    if any(found):
        if not all(found):
            raise InputError(f"{path}: has a velocity along some axes only")
        frame = next(series.frames(found))
        names += [f"material {name}" for name in found]
    table = np.stack([frame.columns[name] for name in names], axis=1).astype(np.float64)
    if not len(table) or not np.isfinite(table).all():
        raise InputError(f"{path}: holds {'values that are not finite' if len(table) else 'no points'}")
    return table[:, :dim], table[:, dim:] if len(names) > dim else None


def material_keys(features: Sequence[str]) -> list[str]:
    """What a scene and its parameters call a model's material features."""
    return ["friction_angle" if name == FRICTION else name for name in features]


def _substance(entry: Entry, features: Sequence[str], types: Sequence[int], given: Any = None) -> Substance:
    names = material_keys(features)
    fields = entry.fields(["type", *names]) if given is None else given
    if missing := [name for name in names if name not in fields]:
        entry.refuse(f"the model needs each material's {' and '.join(missing)}")
    moving = [kind for kind in types if kind != KINEMATIC]
    if "type" not in fields and len(moving) != 1:
        entry.refuse(f"give each material its `type`, as the model knows several: {moving}")
    kind = fields["type"].number(0, PARTICLE_TYPES - 1) if "type" in fields else moving[0]
    if kind == KINEMATIC or kind != int(kind):
        entry.refuse(f"type must be a whole number other than {KINEMATIC}, which is that of obstacles")
    values = [
        math.tan(math.radians(fields[name].number(0, 89))) if feature == FRICTION else fields[name].number()
        for name, feature in zip(names, features, strict=True)
    ]
    return Substance(int(kind), values)


def _part(entry: Entry, section: str, materials: list[str], metadata: Metadata) -> Part:
    role, shapes, others = SECTIONS[section]
    fields = entry.fields([*shapes, *others], ["velocity"] * (role == "inlet"))
    if len(kinds := [kind for kind in shapes if kind in fields]) != 1:
        entry.refuse(f"expected one shape: {' or '.join(shapes)}")
    velocity = fields["velocity"].vector(metadata.dim) if "velocity" in fields else np.zeros(metadata.dim)
    if role == "inlet" and not velocity.any():
        fields["velocity"].refuse("an inlet's velocity cannot be 0")
    if kinds == ["points"]:
        points, own = _file(fields["points"], metadata.dim)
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
    )


def _file(entry: Entry, dim: int) -> tuple[np.ndarray, np.ndarray | None]:
    path = entry.file.parent / Path(entry.text()).expanduser()
    try:
        return read_points(path, dim)
    except InputError as error:
        entry.refuse(str(error))


def _cloud(entry: Entry, points: np.ndarray, metadata: Metadata) -> Shape:
    assert metadata.spacing
    spacing = particle_spacing([Trajectory.checked("", points[None], SAND)]) if len(points) > 100 else None
    if spacing and not 0.8 < spacing / metadata.spacing < 1.25:
        entry.refuse(f"its points are {spacing:g} apart, and the model's {metadata.spacing:g}; check their unit")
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
    profile = _file(entry, dim)[0] if entry.is_text else entry.points(2, 2)
    if profile.shape[1] == 3:
        try:
            return Surface(profile, up, metadata.bounds[up][0])
        except QhullError:
            entry.refuse("its points span no area")
    if len(profile) < 2 or not ((np.diff(profile[:, 0]) >= 0).all() or (np.diff(profile[:, 0]) <= 0).all()):
        entry.refuse("expected two points or more, in order along x")
    return ground(profile, bounds, depth)
