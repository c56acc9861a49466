"""The solver on a scene file, so that a prediction can be checked."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from itertools import islice

import numpy as np

from gns_kan.data.metadata import FRICTION
from gns_kan.mpm.settings import Material
from gns_kan.mpm.solver import simulate
from gns_kan.runtime.errors import InputError
from gns_kan.scene.scene import Scene

MOST_NODES = 20_000_000


def solve(
    scene: Scene, steps: int, features: Sequence[str], gravity: Sequence[float] | None, fields: Collection[str] = ()
) -> Iterator[dict[str, np.ndarray]]:
    """The frames after time 0, of the particles that the simulator gets. `gravity` is per step.

    A frame has "positions", and those of `fields` that the solver gives, as [particles, width].
    """
    metadata = scene.metadata
    settings = metadata.solver or {}
    nodes = np.prod(np.diff(metadata.bounds) / (2 * scene.spacing))
    lacks = {
        "inlets or outlets": not scene.closed,
        "open sides": not np.isfinite(metadata.wall_positions).all(),
        "periodic axes": any(metadata.periodic),
        "time scale, as the model's data gave no dt or no gravity": metadata.dt is None or gravity is None,
        f"room for a grid of over {MOST_NODES:,} nodes": nodes > MOST_NODES,
        "use for material features other than the friction angle": bool(set(features) - {FRICTION}),
        "way to tell particle types apart": len({material.particle_type for material in scene.materials.values()}) > 1,
    }
    for what in (what for what, lacking in lacks.items() if lacking):
        raise InputError(f"{scene.path}: the solver has no {what}; leave out --solver")
    known = list(asdict(Material()))
    if not settings or set(settings) - set(known):
        raise InputError(f"{scene.path}: `solver` needs the material of the training data, out of {', '.join(known)}")
    try:
        material = Material(**settings)
    except InputError as error:
        raise InputError(f"{scene.path}: solver: {str(error).removeprefix('--')}") from None

    origin, velocity, parts, _, features_of_particles = scene.initial_particles(steps)
    free = ~np.array([part.solid for part in scene.parts])[parts]
    tangents = features_of_particles[free]
    until = np.array([part.until / scene.dt for part in scene.parts])[parts, None]
    frames = simulate(
        origin[free],
        velocity[free] / scene.dt,
        material,
        bounds=metadata.bounds,
        cell=2 * scene.spacing,
        dt=scene.dt,
        gravity=(np.array(gravity) / scene.dt**2).tolist(),
        obstacles=scene.obstacles,
        friction_angles=np.degrees(np.arctan(tangents[:, 0])) if features else None,
        output_fields=fields,
    )

    def with_obstacles(step: int, frame: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        whole = {name: np.zeros((len(origin), values.shape[1])) for name, values in frame.items()}
        whole["positions"] = origin + velocity * np.minimum(step, until)
        for name, values in frame.items():
            whole[name][free] = values
        return whole

    return (with_obstacles(step, frame) for step, frame in islice(enumerate(frames), 1, steps + 1))
