"""The scene file, which docs/scenes.md describes."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.boundary.solid import wall_name
from gns_kan.data.metadata import Metadata
from gns_kan.data.spacing import measure_packing
from gns_kan.scene import sizing
from gns_kan.scene.entries import Entry
from gns_kan.scene.materials import material_keys, read_material, reference_density
from gns_kan.scene.scene import MOST_PARTICLES, Part, Role, Scene
from gns_kan.scene.shape_entries import ShapeReader
from gns_kan.scene.shapes import Cloud, Shape
from gns_kan.scene.terrain import Ground

FORMAT_VERSION = 1
EARTH_GRAVITY = 9.81
FRICTION_KEYS = ["friction", "friction_angle"]
MOST_GAUGES = 100


class Section(NamedTuple):
    """What the entries of one section of the file may hold."""

    role: Role
    shapes: list[str]
    other_fields: list[str]


SECTIONS = {
    "bodies": Section("body", ["box", "ball", "polygon", "release", "mesh", "points"], ["material", "velocity"]),
    "obstacles": Section(
        "obstacle", ["box", "ball", "polygon", "mesh", "terrain"], ["velocity", "until", *FRICTION_KEYS]
    ),
    "inlets": Section("inlet", ["box"], ["material", "velocity", "until"]),
    "outlets": Section("outlet", ["box", "ball", "polygon"], []),
}
KEYS = ["bounds", "materials", *SECTIONS, "walls", "gauges", "gravity", "spacing", "particles", "seed", "solver"]

Check = Callable[[Metadata, str], None]


def read_scene(
    path: Path, metadata: Metadata, features: Sequence[str], types: Sequence[int], check: Check | None = None
) -> Scene:
    """Read a scene for a model with that `metadata` and those material `features`, which has seen the particle `types`.

    `check(metadata, place)` may refuse a spacing or a gravity that the scene gives, if the model is not scalable.
    """
    root = Entry.read(path)
    top = root.fields([*KEYS, "format_version"])
    if "format_version" in top and top["format_version"].number() > FORMAT_VERSION:
        top["format_version"].refuse("this version needs a newer gns-kan")
    training_size = math.inf if metadata.scalable else float(np.diff(metadata.bounds).max())
    metadata = replace(metadata, material_names=list(features), source={})
    material_entries = top["materials"].fields() if "materials" in top else {}
    part_entries = _part_entries(root, top)
    shapes = ShapeReader(metadata, [fields["terrain"] for _, fields in part_entries if "terrain" in fields])
    gauges = _read_gauges(top["gauges"], metadata) if "gauges" in top else {}

    def read_parts(bounds: np.ndarray, spacing: float | None) -> list[Part]:
        materials = list(material_entries) or ["default"]
        return [_read_part(*entry, materials, shapes, bounds, spacing) for entry in part_entries]

    if metadata.scalable:
        density = reference_density(material_entries, metadata)
        metadata = _scaled(root, top, metadata, read_parts, shapes, gauges, density)
    else:
        metadata = _as_trained(root, top, metadata, check)
    solver = {name: entry.number() for name, entry in top["solver"].fields().items()} if "solver" in top else {}
    metadata = replace(metadata, solver=(metadata.solver or {}) | solver or None)
    parts = read_parts(np.array(metadata.bounds), metadata.spacing)
    entries = material_entries or {"default": root._replace(keys=("materials",))}
    materials = {name: read_material(entry, bool(material_entries), metadata, types) for name, entry in entries.items()}
    for part in parts:
        for column, value in enumerate(materials[part.material].features if part.material else []):
            if math.isnan(value) and column not in part.own_features:
                key = material_keys(features, metadata)[column]
                entries[part.material].refuse(f"the model needs each material's {key}")
    wall_frictions = _read_walls(top["walls"], metadata.dim) if "walls" in top else {}
    _check_solids(parts, top.get("walls"), metadata)
    _check_gauges(top, gauges, metadata)
    bounded = top["bounds"].fields() if "bounds" in top else {}
    scene = Scene(
        path=path,
        metadata=metadata,
        materials=materials,
        parts=parts,
        seed=int(top["seed"].number(0, 2**32)) if "seed" in top else 0,
        training_size=training_size,
        wall_frictions=wall_frictions,
        gauges=gauges,
        chosen_axes=[axis for axis in range(metadata.dim) if metadata.scalable and "xyz"[axis] not in bounded],
        crs=next((terrain.crs for terrain in shapes.terrains if terrain.crs), None),
    )
    scene.check()
    return scene


def _part_entries(root: Entry, top: Mapping[str, Entry]) -> list[tuple[Entry, dict[str, Entry]]]:
    """Each part's entry, and its fields."""
    found = {}
    for section, (role, shapes, other_fields) in SECTIONS.items():
        for name, entry in (top[section].fields() if section in top else {}).items():
            if name in found:
                entry.refuse(f"the name {name} is given twice")
            fields = entry.fields([*shapes, *other_fields], needed=["velocity"] if role == "inlet" else [])
            if sum(kind in fields for kind in shapes) != 1:
                entry.refuse(f"expected one shape: {' or '.join(shapes)}")
            found[name] = entry, fields
    if not any(entry.keys[0] in ("bodies", "inlets") for entry, _ in found.values()):
        root.refuse("has no bodies and no inlets")
    return list(found.values())


def _as_trained(root: Entry, top: Mapping[str, Entry], metadata: Metadata, check: Check | None) -> Metadata:
    """Both sides of an axis that the scene bounds are walls. The other axes are as in training."""
    if "particles" in top:
        top["particles"].refuse("this model has one spacing, that of its training; soil-2d and soil-3d take any")
    if "bounds" in top:
        given = top["bounds"].fields()
        walls = metadata.walls and [
            [True, True] if "xyz"[k] in given else sides for k, sides in enumerate(metadata.walls)
        ]
        metadata = replace(metadata, bounds=top["bounds"].ranges(np.array(metadata.bounds)).tolist(), walls=walls)
    if "gravity" in top and check:
        check(replace(metadata, gravity=_read_gravity(top["gravity"], metadata).tolist()), top["gravity"].place)
    if "spacing" in top:
        metadata = replace(metadata, spacing=top["spacing"].number(0))
        if check:
            check(metadata, top["spacing"].place)
        # Outside this range a particle would have hundreds of neighbours, or none.
        top["spacing"].number(metadata.radius / 10, metadata.radius)
    if metadata.spacing is None:
        root.refuse("the model does not know how far apart its particles were in training; give `spacing`")
    return metadata


def _scaled(
    root: Entry,
    top: Mapping[str, Entry],
    metadata: Metadata,
    read_parts: Callable[[np.ndarray, float | None], list[Part]],
    shapes: ShapeReader,
    gauges: Mapping[str, np.ndarray],
    density: float,
) -> Metadata:
    """In metres, seconds and pascals, with the bounds and the spacing that the scene gives or needs."""
    up, sign = metadata.down
    gravity = EARTH_GRAVITY
    if "gravity" in top:
        vector = _read_gravity(top["gravity"], metadata)
        gravity = sign * vector[up]
        if not gravity > 0 or np.delete(vector, up).any():
            top["gravity"].refuse(f"expected it to point down {'xyz'[up]}; for a tilted flume, tilt the terrain")
    bounds = np.tile([-sizing.FAR, sizing.FAR], (metadata.dim, 1))
    if "bounds" in top:
        bounds = top["bounds"].ranges(bounds)
    provisional = bounds.copy()
    if not shapes.terrains and bounds[up, 0] == -sizing.FAR:
        provisional[up, 0] = 0  # the floor, on which a release lies
    places = np.array([np.full(metadata.dim, np.nan), *gauges.values()])
    bounds = sizing.chosen_bounds(bounds, read_parts(provisional, None), shapes.terrains, places, up, gravity)
    for axis in np.flatnonzero(~(bounds[:, 0] < bounds[:, 1])):
        root.refuse(f"the bodies do not show how far the scene reaches along {'xyz'[axis]}; give that in `bounds`")
    spacing = _spacing(top, read_parts(bounds, None), Ground(shapes.terrains, up, bounds[up, 0]), bounds, gravity)
    return metadata.scaled(spacing, gravity, density).with_walls_at(bounds)


def _spacing(top: Mapping[str, Entry], parts: list[Part], ground: Ground, bounds: np.ndarray, gravity: float) -> float:
    if "spacing" in top and "particles" in top:
        top["particles"].refuse("give `particles` or `spacing`, not both")
    if "spacing" in top:
        return top["spacing"].number(1e-9 * np.ptp(bounds, axis=1).max())
    for part in parts:
        if isinstance(part.shape, Cloud):
            packing = measure_packing(part.shape.tree.data)
            if packing is None or "particles" in top:
                part.refuse("its file has the particles themselves; give their `spacing`, and no `particles`")
            return packing.spacing
    bulk = sizing.measure_bulk(parts, ground)
    if not bulk.volume:
        parts[0].refuse("it has no volume above the ground")
    if "particles" in top:
        return (bulk.volume / top["particles"].number(10, MOST_PARTICLES)) ** (1 / len(bounds))
    return sizing.chosen_spacing(bulk, parts, bounds, ground.up, gravity)


def _read_gravity(entry: Entry, metadata: Metadata) -> np.ndarray:
    """A vector, or its length."""
    if entry.is_list:
        return entry.vector(metadata.dim)
    up, sign = metadata.down
    return sign * abs(entry.number()) * np.eye(metadata.dim)[up]


def _read_friction(entry: Entry, fields: Mapping[str, Entry]) -> float | None:
    if all(key in fields for key in FRICTION_KEYS):
        entry.refuse("give `friction` or `friction_angle`, not both")
    if "friction_angle" in fields:
        return math.tan(math.radians(fields["friction_angle"].number(0, 80)))
    if "friction" in fields and fields["friction"].number(0) > 5:
        fields["friction"].refuse("this is a coefficient, such as 0.5; give degrees as `friction_angle`")
    return fields["friction"].number() if "friction" in fields else None


def _read_walls(entry: Entry, dim: int) -> dict[str, float]:
    """The friction of each wall that has its own, or one for all walls."""
    names = [wall_name(axis, side) for axis in range(dim) for side in range(2)]
    fields = entry.fields([*FRICTION_KEYS, *names])
    frictions: dict[str, float | None] = dict.fromkeys(names, _read_friction(entry, fields))
    for name in fields.keys() & names:
        frictions[name] = _read_friction(fields[name], fields[name].fields(FRICTION_KEYS))
    return {name: friction for name, friction in frictions.items() if friction is not None}


def _check_solids(parts: Sequence[Part], walls: Entry | None, metadata: Metadata) -> None:
    has_frictions = metadata.has_solids and metadata.wall_friction > 0
    cause = "this model knows only the friction of the walls in its training; soil-2d and soil-3d take any"
    if walls and not has_frictions:
        walls.refuse(cause)
    for part in (part for part in parts if part.solid):
        if part.friction is not None and not has_frictions:
            part.refuse(cause)
        if metadata.has_solids and (not _is_plain(part.name) or re.fullmatch("[xyz]_(min|max)|walls", part.name)):
            part.refuse("its name stands in the results, so it cannot be a wall's, be a dot or have a slash")


def _is_plain(name: str) -> bool:
    """Whether it can be a key in an HDF5 file."""
    return name not in ("", ".") and name.isprintable() and "/" not in name


def _read_gauges(section: Entry, metadata: Metadata) -> dict[str, np.ndarray]:
    """Each one's place [dim], with NaN along the axes that it spans."""
    level = ["xyz"[axis] for axis in range(metadata.dim) if axis != metadata.down[0]]
    gauges = {}
    for name, entry in section.fields().items():
        fields = entry.fields(level)
        if not fields or not _is_plain(name):
            entry.refuse(f"expected a name without a slash, and a place such as {{{level[0]}: 40}}")
        gauges[name] = np.array([fields[axis].number() if axis in fields else np.nan for axis in "xyz"[: metadata.dim]])
    if len(gauges) > MOST_GAUGES:
        section.refuse(f"the limit is {MOST_GAUGES} gauges")
    return gauges


def _check_gauges(top: Mapping[str, Entry], gauges: Mapping[str, np.ndarray], metadata: Metadata) -> None:
    lower, upper = metadata.wall_positions.T
    for name, place in gauges.items():
        for axis in np.flatnonzero((place < lower) | (place > upper)):
            cause = f"it is outside the bounds, {lower[axis]:.10g} to {upper[axis]:.10g} in {'xyz'[axis]}"
            top["gauges"].fields()[name].refuse(cause)


def _read_part(
    entry: Entry,
    fields: Mapping[str, Entry],
    materials: list[str],
    shapes: ShapeReader,
    bounds: np.ndarray,
    spacing: float | None,
) -> Part:
    """`spacing` is None while it has not been chosen."""
    role, kinds, other_fields = SECTIONS[entry.keys[0]]
    [kind] = fields.keys() & kinds
    velocity = fields["velocity"].vector(len(bounds)) if "velocity" in fields else np.zeros(len(bounds))
    if role == "inlet" and not velocity.any():
        fields["velocity"].refuse("an inlet's velocity cannot be 0")
    own_features: dict[int, np.ndarray] = {}
    if kind == "points":
        points, own_velocities, own_features = shapes.points(fields["points"])
        if own_velocities is not None:
            if "velocity" in fields:
                fields["velocity"].refuse("the file has velocities too; give them once")
            velocity = own_velocities
        shape = _cloud(entry, points, spacing)
    else:
        shape = shapes.shape(kind, fields[kind], bounds, role == "obstacle", velocity)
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
        role="terrain" if kind == "terrain" else role,
        shape=shape,
        velocity=velocity,
        until=fields["until"].number(0) if "until" in fields else math.inf,
        material=material,
        friction=_read_friction(entry, fields),
        own_features=own_features,
    )


def _cloud(entry: Entry, points: np.ndarray, spacing: float | None) -> Shape:
    packing = measure_packing(points) if len(points) > 100 and spacing else None
    if packing and spacing and not 0.8 < packing.spacing / spacing < 1.25:
        entry.refuse(f"its points are {packing.spacing:.4g} apart, and the model's {spacing:g}; check their unit")
    return Cloud(points, spacing or 0.0)
