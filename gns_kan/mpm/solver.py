"""Our solver: the material point method in 2D and 3D, from particles and solids to frames."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gns_kan.boundary.boundary import Boundary
from gns_kan.boundary.solid import Solid, walls
from gns_kan.data.stress import PRESSURE, STRESS, pressure_of
from gns_kan.mpm import material as law
from gns_kan.mpm.geostatic import overburden
from gns_kan.mpm.settings import Material
from gns_kan.mpm.transfers import advance, smoothed

MARGIN = 3  # grid nodes behind each wall
COURANT = 0.4
SOLID_TRAVEL = 0.25
"""In cells: the most that a solid moves before its contacts are found anew."""
TENSOR_ROWS = {2: [0, 1, 3], 3: [0, 1, 2, 3, 4, 5]}


class Particles(NamedTuple):
    """Of equal volume. What is None is the material's, for all of them."""

    positions: np.ndarray
    velocities: np.ndarray
    friction_angles: np.ndarray | None = None
    cohesions: np.ndarray | None = None
    relative_densities: np.ndarray | None = None
    """Over the material's. The stiffness goes with the density, so that all have one wave speed."""


def simulate(
    particles: Particles,
    material: Material,
    *,
    bounds: Any,
    cell: float,
    dt: float,
    gravity: Sequence[float],
    solids: Sequence[Solid] | None = None,
    output_fields: Collection[str] = (),
    geostatic: bool = False,
) -> Iterator[dict[str, np.ndarray]]:
    """Yield frames from time 0 on, without end. A full cell has two particles along each axis.

    The `solids` must keep the material within `bounds` [dim, 2]; by default they are walls there. With `geostatic`,
    bodies that stand on a solid start with the stress of their weight, and otherwise with none.

    A frame has "positions", and those of "stress" and "pressure" that `output_fields` names, smoothed through the
    grid. "forces" [solids, dim] are those of the material on each solid, and "moments" [solids, dim, dim] are the
    same times each coordinate of where they act. All but the positions are means since the frame before.
    """
    bounds = np.array(bounds, dtype=np.float64)
    count, dim = particles.positions.shape
    corner = bounds[:, 0] - MARGIN * cell
    sides = tuple((np.ceil(np.diff(bounds)[:, 0] / cell - 1e-6).astype(int) + 1 + 2 * MARGIN).tolist())
    solids = walls(bounds, material.wall_friction) if solids is None else solids
    # From here on, lengths are in cells and time is in frames.
    boundary = Boundary([[_in_cells(solid, corner, cell) for solid in solids]], 0.5)
    speed_unit = cell / dt
    fall = tuple(np.pad(np.array(gravity, dtype=np.float64) * dt / speed_unit, (0, 3 - dim)).tolist())
    moduli = tuple(modulus / speed_unit**2 for modulus in law.moduli(material, dim))
    stress_unit = material.density * speed_unit**2
    force_unit = material.density * (cell / 2) ** dim * speed_unit / dt

    rows = _rows(particles, material, moduli[1], stress_unit)
    rows[law.POSITION : law.POSITION + dim] = ((particles.positions - corner) / cell).T
    rows[law.VELOCITY : law.VELOCITY + dim] = particles.velocities.T / speed_unit
    if geostatic:
        _add_weight(rows, dim, fall, boundary, moduli, material.poisson_ratio)
    padded = np.pad(rows, [(0, 0), (0, -count % law.LANES)], mode="edge")
    tiles = np.ascontiguousarray(padded.reshape(law.ROWS, -1, law.LANES).swapaxes(0, 1))
    state = tiles, count, np.zeros((math.prod(sides), 4)), np.zeros(math.prod(sides), dtype=np.uint8), sides

    def columns(first: int, offsets: Any) -> np.ndarray:
        return tiles[:, first + np.array(offsets)].swapaxes(1, 2).reshape(-1, len(offsets))[:count]

    solid_speed = max((float(np.linalg.norm(solid.velocity)) for solid in boundary.solids), default=0.0)
    rounds = max(1, math.ceil(solid_speed / SOLID_TRAVEL))
    wave_speed = law.wave_speed(material, dim) / speed_unit
    substeps = 1
    impulses = np.zeros((len(solids), 4, 3))
    for frame in itertools.count():
        values = {"positions": corner + cell * columns(law.POSITION, range(dim))}
        values["forces"] = force_unit * impulses[:, 0, :dim]
        values["moments"] = force_unit * cell * impulses[:, 1 : 1 + dim, :dim]
        values["moments"] += corner[:, None] * values["forces"][:, None]
        if output_fields:
            stress = columns(law.STRESS_SUM, TENSOR_ROWS[dim]) * (-stress_unit / (rounds * substeps))
            parts = np.hsplit(stress * rows[law.MASS, :, None], len(TENSOR_ROWS[dim]) // 3)
            stress = np.hstack([smoothed(*state, np.ascontiguousarray(part)) for part in parts])
            fields = {STRESS: stress, PRESSURE: pressure_of(stress)}
            values |= {name: fields[name] for name in output_fields}
        yield values

        impulses[:] = 0
        tiles[:, law.STRESS_SUM : law.STRESS_SUM + 6] = 0
        fastest = np.abs(tiles[:, law.VELOCITY : law.VELOCITY + dim]).max() + 2 * solid_speed + math.hypot(*fall)
        substeps = math.ceil((wave_speed + fastest) / COURANT / rounds)
        for number in range(rounds):
            time = frame + number / rounds
            step = 1 / (rounds * substeps)
            advance(*state, moduli, fall, boundary.table, boundary.values, time, step, substeps, impulses)


def _in_cells(solid: Solid, corner: np.ndarray, cell: float) -> Solid:
    return replace(
        solid,
        origin=(solid.origin - corner) / cell,
        step=solid.step if solid.is_wall else solid.step / cell,
        distances=solid.distances if solid.is_wall else solid.distances / np.float32(cell),
        velocity=solid.velocity / cell,
    )


def _rows(particles: Particles, material: Material, bulk: float, stress_unit: float) -> np.ndarray:
    """[ROWS, particles], with what each is made of."""
    rows = np.zeros((law.ROWS, len(particles.positions)))
    rows[law.MASS] = 1 if particles.relative_densities is None else particles.relative_densities
    angles = np.radians(material.friction_angle if particles.friction_angles is None else particles.friction_angles)
    cohesions = (material.cohesion if particles.cohesions is None else particles.cohesions) / stress_unit
    rows[law.SINE] = np.sin(angles)
    rows[law.STRENGTH] = cohesions * np.cos(angles) / rows[law.MASS]
    rows[law.TENSILE_STRAIN] = cohesions / np.maximum(1, np.tan(angles)) / rows[law.MASS] / bulk
    return rows


def _add_weight(
    rows: np.ndarray, dim: int, fall: tuple[float, ...], boundary: Boundary, moduli: tuple[float, ...], poisson: float
) -> None:
    """The lateral stress is that of an elastic layer, or Jaky's (1 - sin phi) times the vertical if that is more."""
    up = int(np.argmin(fall))
    positions = rows[law.POSITION : law.POSITION + dim].T
    vertical = fall[up] * overburden(positions, rows[law.MASS], up, boundary) / rows[law.MASS]
    lateral = np.maximum(poisson / (1 - poisson), 1 - rows[law.SINE])
    normal = np.where(np.arange(dim)[:, None] == up, vertical, lateral * vertical)
    mean = normal.mean(axis=0)
    shear, bulk = moduli
    rows[law.STRAIN : law.STRAIN + dim] = (normal - mean) / (2 * shear) + mean / (dim * bulk)
    rows[law.STRESS_SUM : law.STRESS_SUM + dim] = normal
