"""The numbers of a scene that can be varied, and a scene's particles and solids with other values for those."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gns_kan.boundary.solid import Solid
from gns_kan.data.trajectory import Trajectory
from gns_kan.model.matching import check_particles
from gns_kan.model.simulator import Simulator
from gns_kan.model.solid_boundary import Variations
from gns_kan.runtime.errors import InputError
from gns_kan.scene.materials import as_feature, material_keys
from gns_kan.scene.measured_entries import FRICTION_KEYS
from gns_kan.scene.scene import Scene

Values = Mapping[str, Any]
"""Numbers or tensors of one value, by the names of a scene's parameters."""
WALLS = "walls"


class Parameter(NamedTuple):
    owner: str
    """The name of a material, of a body or an obstacle, or `WALLS`."""
    quantity: str
    axis: int | None = None
    """Of a velocity or a shift."""
    of_material: bool = False


def feature_parameters(simulator: Simulator) -> list[str]:
    return material_keys(simulator.calibration.material_names, simulator.calibration.metadata)


def with_feature(simulator: Simulator, material: Tensor, which: Tensor, name: str, value: Any) -> Tensor:
    """`material` [particles, features], with the parameter `name` at `value` where `which` [particles] is true."""
    calibration = simulator.calibration
    column = feature_parameters(simulator).index(name)
    value = torch.as_tensor(value).to(material)
    value = as_feature(name, calibration.material_names[column], value, calibration.metadata, torch)
    in_column = torch.arange(material.shape[1], device=which.device) == column
    return torch.where(which[:, None] & in_column, value, material)


def parameters(simulator: Simulator, scene: Scene) -> dict[str, Parameter]:
    found = []
    if simulator.sees_solids and scene.metadata.wall_friction:
        owners = [*(part.name for part in scene.parts if part.solid), WALLS]
        found += [Parameter(owner, quantity) for owner in owners for quantity in FRICTION_KEYS]
    for material in scene.materials:
        found += [Parameter(material, feature, of_material=True) for feature in feature_parameters(simulator)]
    for part in (part for part in scene.parts if part.role in ("body", "obstacle")):
        for quantity in ("velocity", "shift"):
            found += [Parameter(part.name, quantity, axis) for axis in range(simulator.dim)]
    suffixes = {None: "", 0: ".x", 1: ".y", 2: ".z"}
    return {f"{parameter.owner}.{parameter.quantity}{suffixes[parameter.axis]}": parameter for parameter in found}


def checked_values(simulator: Simulator, scene: Scene, values: Values) -> dict[Parameter, Tensor]:
    known = parameters(simulator, scene)
    checked = {}
    shifts = {part.name: np.zeros(simulator.dim) for part in scene.parts}
    for name, given in values.items():
        if name not in known:
            raise InputError(f"{scene.path}: has no parameter {name}, only {', '.join(known)}")
        parameter = known[name]
        checked[parameter] = value = torch.as_tensor(given, dtype=torch.float64).cpu().reshape(())
        is_negative = parameter.quantity in ("cohesion", "density", *FRICTION_KEYS) and value.item() < 0
        if not math.isfinite(value.item()) or (is_negative and simulator.sees_solids):
            raise InputError(f"{scene.path}: {name} is {value.item():g}, which it cannot be")
        if parameter.quantity == "shift" and parameter.axis is not None:
            shifts[parameter.owner][parameter.axis] = value.item()
    if any(shift.any() for shift in shifts.values()):
        scene.check(shifts)
    return checked


def varied_particles(
    simulator: Simulator, scene: Scene, values: Mapping[Parameter, Tensor], steps: int
) -> dict[str, Tensor]:
    """The tensors of `SceneParticles` for one scene, but for `batch`."""
    origin, velocity, part, born, material = map(torch.from_numpy, scene.initial_particles(steps))
    default_material = next(iter(scene.materials))
    for (owner, quantity, axis, of_material), value in values.items():
        if of_material:
            column = feature_parameters(simulator).index(quantity)
            for body in scene.parts:
                if body.material == owner and column in body.own_features:
                    body.refuse(f"its file gives each point's {quantity}, so {owner}.{quantity} cannot be varied")
            made_of_it = torch.tensor([(body.material or default_material) == owner for body in scene.parts])[part]
            material = with_feature(simulator, material, made_of_it, quantity, value)
        elif axis is not None:
            owned = torch.tensor([body.name == owner for body in scene.parts])[part]
            chosen = owned[:, None] & (torch.arange(simulator.dim) == axis)
            if quantity == "velocity":
                velocity = torch.where(chosen, value * scene.dt, velocity)
            else:
                origin = origin + chosen * value
    types = torch.tensor([scene.material_of(body).particle_type for body in scene.parts])[part]
    filled = Trajectory(str(scene.path), origin.detach().numpy()[None], types.numpy(), material.detach().numpy())
    check_particles(simulator.calibration, filled, scene.metadata)
    return {
        "origin": origin,
        "velocity": velocity,
        "particle_types": types,
        "material": material,
        "born": born,
        "until": torch.tensor([body.until / scene.dt for body in scene.parts], dtype=torch.float64)[part],
        "part": part,
    }


def varied_solids(scene: Scene, values: Mapping[Parameter, Tensor]) -> tuple[list[Solid], Variations]:
    """The scene's solids with those values, and the same values as tensors."""
    velocities = torch.from_numpy(np.array([solid.velocity for solid in scene.solids]))
    frictions = torch.tensor([solid.friction for solid in scene.solids], dtype=torch.float64)
    shifts = torch.zeros_like(velocities)
    owners = [part.name for part in scene.parts if part.solid]
    owners += [WALLS] * (len(scene.solids) - len(owners))
    for (owner, quantity, axis, of_material), value in values.items():
        owned = torch.tensor([name == owner and not of_material for name in owners])
        chosen = owned[:, None] & torch.tensor([other == axis for other in range(scene.metadata.dim)])
        if quantity == "velocity":
            velocities = torch.where(chosen, value * scene.dt, velocities)
        elif quantity == "shift":
            shifts = shifts + chosen * value
        elif not of_material:
            frictions = torch.where(owned, value.deg2rad().tan() if quantity == "friction_angle" else value, frictions)
    rows = zip(scene.solids, *(tensor.detach().numpy() for tensor in (shifts, velocities, frictions)), strict=True)
    solids = [
        replace(solid, origin=solid.origin + shift, velocity=velocity, friction=float(friction))
        for solid, shift, velocity, friction in rows
    ]
    return solids, Variations(shifts, velocities, frictions)
