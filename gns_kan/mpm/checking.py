"""The solver on a scene, so that a prediction can be checked."""

from collections.abc import Collection, Iterator
from dataclasses import asdict
from itertools import islice

import numpy as np

from gns_kan.data.materials import RELATIVE_MASS
from gns_kan.data.metadata import COHESION, FRICTION
from gns_kan.mpm.settings import OUTPUT_FIELDS, Material
from gns_kan.mpm.solver import Particles, simulate
from gns_kan.runtime.errors import InputError
from gns_kan.scene.scene import Scene

MOST_NODES = 200_000_000


def solution(scene: Scene, fields: Collection[str] = ()) -> Iterator[dict[str, np.ndarray]]:
    """The frames of the scene's moving particles from time 0 on, as `simulate` gives them."""
    metadata = scene.metadata
    material = _material(scene)
    origin, velocity, parts, _, features = scene.initial_particles(0)
    free = ~np.array([part.solid for part in scene.parts])[parts]
    columns = dict(zip(metadata.material_names or [], features[free].T, strict=True))
    particles = Particles(
        origin[free],
        velocity[free] / scene.dt,
        np.degrees(np.arctan(columns[FRICTION])) if FRICTION in columns else None,
        np.expm1(columns[COHESION]) * metadata.stress_unit if COHESION in columns else None,
        columns.get(RELATIVE_MASS),
    )
    assert metadata.gravity
    return simulate(
        particles,
        material,
        bounds=metadata.bounds,
        cell=2 * scene.spacing,
        dt=scene.dt,
        gravity=metadata.gravity,
        solids=scene.solids,
        output_fields=[name for name in fields if name in OUTPUT_FIELDS],
        geostatic=metadata.has_solids,
    )


def solve(scene: Scene, steps: int, fields: Collection[str] = ()) -> Iterator[dict[str, np.ndarray]]:
    """The frames after time 0, of the particles that the simulator gets. Those of obstacles have 0 in each field."""
    frames = solution(scene, fields)
    origin, velocity, parts, _, _ = scene.initial_particles(0)
    free = ~np.array([part.solid for part in scene.parts])[parts]
    until = np.array([part.until / scene.dt for part in scene.parts])[parts, None]

    def with_obstacles(step: int, frame: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        whole = {name: np.zeros((len(origin), frame[name].shape[1])) for name in fields if name in frame}
        whole["positions"] = origin + velocity * np.minimum(step, until)
        for name, values in whole.items():
            values[free] = frame[name]
        return frame | whole

    return (with_obstacles(step, frame) for step, frame in islice(enumerate(frames), 1, steps + 1))


def _material(scene: Scene) -> Material:
    """Refuses a scene that the solver cannot run."""
    metadata = scene.metadata
    settings = metadata.solver or {}
    nodes = np.prod(np.diff(metadata.bounds) / (2 * scene.spacing))
    unknown = set(metadata.material_names or []) - {FRICTION, COHESION, RELATIVE_MASS}
    lacks = {
        "inlets or outlets": not scene.closed,
        "open sides": not np.isfinite(metadata.wall_positions).all(),
        "periodic axes": any(metadata.periodic),
        "time scale, as the model's data gave no dt or no gravity": metadata.dt is None or metadata.gravity is None,
        f"room for a grid of over {MOST_NODES:,} nodes": nodes > MOST_NODES,
        "use for material features other than friction, cohesion and density": bool(unknown),
        "way to tell particle types apart": len({material.particle_type for material in scene.materials.values()}) > 1,
    }
    for what in (what for what, lacking in lacks.items() if lacking):
        raise InputError(f"{scene.path}: the solver has no {what}; leave out --solver")
    known = list(asdict(Material()))
    if not settings or set(settings) - set(known):
        raise InputError(f"{scene.path}: `solver` needs the material of the training data, out of {', '.join(known)}")
    try:
        return Material(**settings)
    except InputError as error:
        raise InputError(f"{scene.path}: solver: {str(error).removeprefix('--')}") from None
