"""A scene's materials, and the model's features that follow from them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import COHESION, FRICTION, Metadata
from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES
from gns_kan.scene.entries import Entry
from gns_kan.scene.scene import SceneMaterial

SOIL_DENSITY = 1800.0
WATER_DENSITY = 1000.0
DENSITIES = 10.0, 1e5
"""In kg/m^3. One outside this range is in another unit, such as t/m^3."""


def material_keys(features: Sequence[str], metadata: Metadata) -> list[str]:
    """What a scene and its parameters call a model's material features."""
    keys = {FRICTION: "friction_angle"}
    if metadata.scalable:
        keys |= {COHESION: "cohesion", RELATIVE_MASS: "density"}
    return [keys.get(name, name) for name in features]


def as_feature(key: str, feature: str, value: Any, metadata: Metadata, functions: Any = math) -> Any:
    """The value of a `feature`, from that of its `key`. `functions` is torch for a tensor."""
    if key == feature:
        return value
    if feature == FRICTION:
        return functions.tan(value * (math.pi / 180))
    if feature == COHESION:
        return functions.log1p(value / metadata.stress_unit)
    return value / (metadata.solver or {})["density"]


def reference_density(entries: Mapping[str, Entry], metadata: Metadata) -> float:
    """For a scalable model: midway between the materials' densities."""
    densities = [_density(entry.fields(), metadata) for entry in entries.values()]
    if RELATIVE_MASS not in (metadata.material_names or []) and len(set(densities)) > 1:
        next(iter(entries.values())).refuse("the model knows only one material, so all need the same density")
    return math.sqrt(min(densities) * max(densities)) if densities else _density({}, metadata)


def _density(fields: Mapping[str, Entry], metadata: Metadata) -> float:
    if "density" not in fields:
        return SOIL_DENSITY if (metadata.solver or {}).get("friction_angle") else WATER_DENSITY
    if not DENSITIES[0] <= (density := fields["density"].number()) <= DENSITIES[1]:
        fields["density"].refuse(f"expected kg/m^3, such as {SOIL_DENSITY:g}; got {density:g}")
    return density


def read_material(entry: Entry, is_given: bool, metadata: Metadata, types: Sequence[int]) -> SceneMaterial:
    """A feature that it leaves out, and that has no default, is NaN."""
    features = metadata.material_names or []
    keys = material_keys(features, metadata)
    fields = entry.fields(list(dict.fromkeys(["type", *keys, "cohesion", "density"]))) if is_given else {}
    if "cohesion" in fields and "cohesion" not in keys and fields["cohesion"].number():
        fields["cohesion"].refuse("this model does not know cohesion; soil-2d and soil-3d do")
    if "density" in fields and "density" not in keys and not metadata.scalable:
        fields["density"].refuse("this model has the density of its training data; leave it out")
    moving = [kind for kind in types if kind != KINEMATIC]
    if "type" not in fields and len(moving) != 1:
        entry.refuse(f"give each material its `type`, as the model knows several: {moving}")
    kind = fields["type"].number(0, PARTICLE_TYPES - 1) if "type" in fields else moving[0]
    if kind == KINEMATIC or kind != int(kind):
        entry.refuse(f"type must be a whole number other than {KINEMATIC}, which is that of obstacles")

    def value_of(key: str, feature: str) -> float:
        if feature == FRICTION:
            return fields[key].number(0, 89) if key in fields else math.nan
        if feature == COHESION:
            return fields[key].number(0) if key in fields else 0.0
        if feature == RELATIVE_MASS and key != feature:
            return _density(fields, metadata)
        return fields[key].number() if key in fields else 1.0 if feature == RELATIVE_MASS else math.nan

    pairs = zip(keys, features, strict=True)
    return SceneMaterial(int(kind), [as_feature(*pair, value_of(*pair), metadata) for pair in pairs])
