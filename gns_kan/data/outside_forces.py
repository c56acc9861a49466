"""Whether the data has forces, other than gravity, that neither the walls nor other particles exert.

Drag and the forces of a rotating frame are such forces. The forces among a group of particles cancel, so a group that
touches nothing shows them exactly, in the acceleration of its centre of mass. Where no group flies freely, they
show only if they govern the flow. Weaker ones are then learned as part of the forces of walls and contacts.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from gns_kan.data.materials import relative_masses
from gns_kan.data.metadata import Metadata
from gns_kan.data.spacing import point_tree
from gns_kan.data.statistics import velocities
from gns_kan.data.trajectory import PARTICLE_TYPES, Trajectory
from gns_kan.data.windows import present_throughout

CLEARANCE = 3.0
"""In radii. An MPM grid joins particles to walls and to each other over about this distance."""
NEGLIGIBLE = 0.01
"""Of the data's typical acceleration."""
UNMISTAKABLE = 10
"""Times that: a deviation of free flight that counts even if it follows no pattern."""
MOST_TRAJECTORIES = 32
MOST_FRAMES = 40
MOST_POINTS = 4_000_000
"""Particles times frames that are looked at."""
FEWEST_GROUPS = 10
MOST_GROUPS = 20_000
LEFT_OVER = 0.2
"""Velocity or position explains the accelerations within a flow if it leaves under this share of them."""
DEGREE = 4
"""Of the polynomial with which a force field is looked for."""


class Groups(NamedTuple):
    """Means over groups of particles, weighted by mass. Each field has a row for each group."""

    acceleration: np.ndarray
    velocity: np.ndarray
    quadratic_drag: np.ndarray
    """The speed times the velocity."""
    position: np.ndarray
    type_shares: np.ndarray
    size: np.ndarray
    """[groups]: the number of particles."""


class Averaging(NamedTuple):
    """`shares @ values[rows]` takes values of the particles to their means over some groups."""

    rows: np.ndarray
    shares: Any
    """A sparse matrix [groups, rows]."""

    @property
    def sizes(self) -> np.ndarray:
        """[groups]: the number of particles in each."""
        return np.diff(self.shares.indptr)


class FrameMotion(NamedTuple):
    """One frame of a trajectory. The arrays are [particles, dim]."""

    trajectory: Trajectory
    position: np.ndarray
    velocity: np.ndarray
    """Since the frame before."""
    acceleration: np.ndarray
    free_bodies: Averaging
    """Over each body that touches nothing."""
    cells: Averaging
    """Over the moving particles in each cell of a grid."""

    def means(self, averaging: Averaging) -> Groups:
        rows, shares = averaging
        velocity = self.velocity[rows]
        return Groups(
            acceleration=shares @ self.acceleration[rows],
            velocity=shares @ velocity,
            quadratic_drag=shares @ (np.linalg.norm(velocity, axis=1, keepdims=True) * velocity),
            position=shares @ self.position[rows],
            type_shares=shares @ np.eye(PARTICLE_TYPES)[self.trajectory.particle_types[rows]],
            size=averaging.sizes,
        )


class Evidence(NamedTuple):
    depends_on: Literal["nothing", "velocity", "position"]
    """What the outside forces vary with; "nothing" if none show. "position" includes the velocity."""
    in_free_flight: bool
    """Whether free bodies decided that. If not, the accelerations within the flow did."""

    @property
    def shown(self) -> bool:
        return self.depends_on != "nothing"


def find_outside_forces(trajectories: Sequence[Trajectory], metadata: Metadata, gravity: np.ndarray) -> Evidence:
    """`gravity` [dim], per frame squared, is the acceleration that needs no explaining."""
    sampled = sampled_frames(trajectories, metadata)
    means = [(motion.means(motion.free_bodies), motion.means(motion.cells)) for motion in sampled]
    free, cells = map(_joined, zip(*means, strict=True))
    tolerance = negligible_acceleration(metadata, gravity)
    if len(free.position) >= FEWEST_GROUPS:
        deviation = percentile_95(np.linalg.norm(free.acceleration - gravity, axis=1), free.size)
        # A small deviation that follows no pattern is rounding.
        is_patterned = percentile_95(_misfit(free, "position"), free.size) < deviation / 2
        if deviation > (tolerance if is_patterned else UNMISTAKABLE * tolerance):
            by_position = percentile_95(_misfit(free, "velocity"), free.size) > max(tolerance, LEFT_OVER * deviation)
            return Evidence("position" if by_position else "velocity", in_free_flight=True)
        if np.linalg.norm(free.velocity.std(axis=0)) > 0.2 * np.linalg.norm(metadata.vel_std):  # a drag would show
            return Evidence("nothing", in_free_flight=True)
    if len(cells.position) >= 10 * FEWEST_GROUPS:
        varying = np.median(_misfit(cells, "nothing"))
        beside_velocity = np.median(_misfit(cells, "velocity"))
        beside_both = np.median(_misfit(cells, "position"))
        if beside_velocity > tolerance and beside_both < LEFT_OVER * beside_velocity:
            return Evidence("position", in_free_flight=False)
        if varying > tolerance and beside_velocity < LEFT_OVER * varying:
            return Evidence("velocity", in_free_flight=False)
    return Evidence("nothing", in_free_flight=False)


def percentile_95(values: np.ndarray, sizes: np.ndarray) -> float:
    """The 95th percentile of the groups' `values`, in which each group counts by its number of particles."""
    return float(np.quantile(values, 0.95, weights=sizes, method="inverted_cdf"))


def negligible_acceleration(metadata: Metadata, gravity: np.ndarray) -> float:
    return NEGLIGIBLE * float(np.linalg.norm(np.append(metadata.acc_std, gravity)))


def free_fall(trajectory: Trajectory, metadata: Metadata, tolerance: float) -> np.ndarray | None:
    """[dim]: the acceleration per frame squared of the bodies that touch nothing.

    None unless at least three agree on it within `tolerance`, and the positions have the digits to show that.
    """
    if not len(frames := _frames_with_motion(trajectory)):
        return None
    count = np.clip(MOST_POINTS // (10 * trajectory.most_present()), 3, 8)
    early = np.unique(np.geomspace(1, len(frames), count).astype(int))  # most flights are at the start
    chosen = [_frame_motion(trajectory, frame, metadata) for frame in frames[early - 1]]
    rounding = np.finfo(trajectory.positions.dtype).eps * np.abs(chosen[0].position).max()
    accelerations = np.concatenate([motion.means(motion.free_bodies).acceleration for motion in chosen])
    if len(accelerations) < 3 or rounding > tolerance:
        return None
    centre = np.median(accelerations, axis=0)
    spread = np.quantile(np.linalg.norm(accelerations - centre, axis=1), 0.8)
    return centre if spread <= tolerance else None


def starts_in_flight(trajectory: Trajectory, metadata: Metadata) -> bool:
    """Whether most of the moving particles, in the first frame that has any, are in bodies that touch nothing."""
    if trajectory.has_gaps:
        first = int((trajectory.counts(moving=True) > 0).argmax())
        trajectory = present_throughout(trajectory, first, first + 1)
    if not trajectory.moving.any():
        return False
    points = trajectory.positions[0].astype(np.float64)
    clearance = CLEARANCE * metadata.radius
    _, body = _cells_and_bodies(points, metadata, clearance)
    is_free = _is_free(points, trajectory.moving, body, metadata, clearance)
    return bool(is_free.sum() > trajectory.moving.sum() / 2)


def sampled_frames(trajectories: Sequence[Trajectory], metadata: Metadata) -> Iterator[FrameMotion]:
    """A sample of frames, spread over the trajectories in which something moves."""
    usable = [trajectory for trajectory in trajectories if len(_frames_with_motion(trajectory))]
    chosen = usable[:: len(usable) // MOST_TRAJECTORIES + 1]
    for trajectory in chosen:
        frames = _frames_with_motion(trajectory)
        count = np.clip(MOST_POINTS // (trajectory.most_present() * len(chosen)), 3, MOST_FRAMES)
        for place in np.unique(np.linspace(1, len(frames), count).astype(int)):
            yield _frame_motion(trajectory, frames[place - 1], metadata)


def _frames_with_motion(trajectory: Trajectory) -> np.ndarray:
    """The frames in which some moving particle has an acceleration."""
    return np.flatnonzero(trajectory.counts(3, moving=True)) + 1


def _joined(parts: Sequence[Groups]) -> Groups:
    """At most `MOST_GROUPS` of them."""
    step = sum(len(part.position) for part in parts) // MOST_GROUPS + 1
    return Groups(*(np.concatenate(field)[::step] for field in zip(*parts, strict=True)))


def _frame_motion(trajectory: Trajectory, frame: int, metadata: Metadata) -> FrameMotion:
    trajectory = present_throughout(trajectory, frame - 1, frame + 2)
    window = trajectory.positions[:]
    points = window[1].astype(np.float64)
    before, after = velocities(window, metadata.box)
    longest_move = np.linalg.norm([before, after], axis=2).max()  # nothing may be touched between the frames either
    clearance = CLEARANCE * metadata.radius + longest_move
    cell, body = _cells_and_bodies(points, metadata, clearance)
    is_free = _is_free(points, trajectory.moving, body, metadata, clearance)
    mass = relative_masses(trajectory)
    return FrameMotion(
        trajectory=trajectory,
        position=points,
        velocity=before,
        acceleration=after - before,
        free_bodies=_averaging(np.flatnonzero(is_free), body, mass),
        cells=_averaging(np.flatnonzero(trajectory.moving), cell, mass),
    )


def _is_free(
    points: np.ndarray, moving: np.ndarray, body: np.ndarray, metadata: Metadata, clearance: float
) -> np.ndarray:
    """[particles]: whether its `body` is clear of the walls, and has no kinematic particle."""
    lower, upper = metadata.wall_positions.T
    near_wall = (np.minimum(points - lower, upper - points) < clearance) & (metadata.box == 0)
    return np.bincount(body, near_wall.any(axis=1) | ~moving)[body] == 0


def _averaging(rows: np.ndarray, group: np.ndarray, mass: np.ndarray) -> Averaging:
    """Over the particles `rows`, by their `group` and `mass` [particles]."""
    from scipy.sparse import csr_array

    groups, number = np.unique(group[rows], return_inverse=True)
    shares = mass[rows] / np.bincount(number, mass[rows])[number]
    return Averaging(rows, csr_array((shares, (number, np.arange(len(rows)))), shape=(len(groups), len(rows))))


def _cells_and_bodies(points: np.ndarray, metadata: Metadata, clearance: float) -> tuple[np.ndarray, np.ndarray]:
    """The number of each point's cell, and of its body. A body is a set of touching cells of side `clearance`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    periodic = metadata.box > 0
    side = np.full(metadata.dim, clearance)
    cells_in_period = np.maximum(1, metadata.box // side) * periodic
    side[periodic] = metadata.box[periodic] / cells_in_period[periodic]
    indices = np.floor(points / side)
    indices[:, periodic] %= cells_in_period[periodic]
    occupied, cell = np.unique(indices, axis=0, return_inverse=True)
    pairs = point_tree(occupied, cells_in_period).query_pairs(1.5, p=np.inf, output_type="ndarray")
    touching = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(occupied), len(occupied)))
    body_of_cell = connected_components(touching, directed=False)[1]
    return cell.ravel(), body_of_cell[cell.ravel()]


def _misfit(groups: Groups, known: str) -> np.ndarray:
    """[groups]: the residual of a fit of the acceleration.

    The fit has a constant for each type. `known` adds "nothing", the "velocity", or that and the "position".
    """
    columns = [groups.type_shares]
    if known != "nothing":
        columns += [groups.velocity, groups.quadratic_drag]
    if known == "position":
        scaled = (groups.position - groups.position.mean(axis=0)) / np.ptp(groups.position, axis=0).clip(min=1e-300)
        degree = DEGREE if len(scaled) >= 20 * FEWEST_GROUPS else 1  # or it would fit anything
        powers = [power for power in product(range(degree + 1), repeat=scaled.shape[1]) if 0 < sum(power) <= degree]
        columns += [np.prod(scaled**power, axis=1, keepdims=True) for power in powers]
    inputs = np.concatenate(columns, axis=1)
    inputs /= np.linalg.norm(inputs, axis=0).clip(min=1e-300)
    return np.linalg.norm(inputs @ robust_fit(inputs, groups.acceleration) - groups.acceleration, axis=1)


def robust_fit(inputs: np.ndarray, targets: np.ndarray, cutoff: float | None = None) -> np.ndarray:
    """The matrix that takes `inputs` [rows, m] closest to `targets` [rows, n], by iteratively reweighted least squares.

    It minimises the sum of the errors' lengths, and not of their squares, so that impacts do not decide it.
    Directions in which the inputs vary by under `cutoff` times the most are left out.
    """
    weights = np.ones((len(inputs), 1))
    for _ in range(10):
        fit = np.linalg.lstsq(inputs * weights, targets * weights, cutoff)[0]
        misfit = np.linalg.norm(inputs @ fit - targets, axis=1, keepdims=True)
        weights = (misfit + 1e-3 * misfit.mean() + 1e-300) ** -0.5
        weights /= weights.max()
    return fit
