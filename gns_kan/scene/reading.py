"""The scene file, which docs/scenes.md describes."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.spacing import measure_packing
from gns_kan.scene.conditions import Check, as_trained, at_any_size
from gns_kan.scene.entries import Entry
from gns_kan.scene.materials import material_keys, read_material, reference_density
from gns_kan.scene.measured_entries import (
    FRICTION_KEYS,
    check_gauges,
    check_solids,
    read_friction,
    read_gauges,
    read_walls,
)
from gns_kan.scene.points import Points
from gns_kan.scene.refilling import MOST_RATIO, refilled
from gns_kan.scene.scene import MOST_PARTICLES, Part, Role, Scene
from gns_kan.scene.shape_entries import ShapeReader
from gns_kan.scene.shapes import Cloud, Shape

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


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
    gauges = read_gauges(top["gauges"], metadata) if "gauges" in top else {}

    def read_parts(bounds: np.ndarray, spacing: float | None) -> list[Part]:
        materials = list(material_entries) or ["default"]
        return [_read_part(*entry, materials, shapes, bounds, spacing) for entry in part_entries]

    if metadata.scalable:
        density = reference_density(material_entries, metadata)
        metadata = at_any_size(root, top, metadata, read_parts, shapes, gauges, density)
    else:
        metadata = as_trained(root, top, metadata, check)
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
    wall_frictions = read_walls(top["walls"], metadata.dim) if "walls" in top else {}
    check_solids(parts, top.get("walls"), metadata)
    check_gauges(top, gauges, metadata)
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
        points, own_velocities, own_features = _at_spacing(entry, shapes.points(fields["points"]), spacing)
        if own_velocities is not None:
            if "velocity" in fields:
                fields["velocity"].refuse("the file has velocities too; give them once")
            velocity = own_velocities
        shape: Shape = Cloud(points, spacing or 0.0)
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
        friction=read_friction(entry, fields),
        own_features=own_features,
    )


def _at_spacing(entry: Entry, points: Points, spacing: float | None) -> Points:
    packing = measure_packing(points.positions) if len(points.positions) > 100 and spacing else None
    if not (packing and spacing) or 0.8 < packing.spacing / spacing < 1.25:
        return points
    apart = f"its points are {packing.spacing:.4g} apart, and the model's {spacing:g}"
    has_room = np.prod(np.ptp(points.positions, axis=0) / spacing + 1) <= MOST_PARTICLES
    if not (1 / MOST_RATIO < packing.spacing / spacing < MOST_RATIO and has_room):
        entry.refuse(f"{apart}; check their unit")
    new = refilled(points, packing.spacing, spacing)
    if not len(new.positions):
        entry.refuse(f"{apart}, at which it is too thin to hold any; check their unit")
    log.info("%s: %s, so their space is refilled with %d particles", entry.place, apart, len(new.positions))
    return new
