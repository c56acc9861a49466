"""What can be measured on trajectories: velocities, their statistics, and gravity."""

from collections.abc import Sequence

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of


def nearest_image(offsets: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Offsets [..., dim], taken the short way round each axis whose period in `box` is not 0."""
    if box is None or not box.any():
        return offsets
    return offsets - box * np.round(offsets / np.where(box > 0, box, 1))


def velocities(positions: np.ndarray, box: np.ndarray | None = None) -> np.ndarray:
    """Displacement per frame [frames - 1, particles, dim] in float64, with no spike where a particle wraps."""
    return nearest_image(np.diff(positions.astype(np.float64), axis=0), box)


def squared_error(predicted: np.ndarray, truth: np.ndarray, box: np.ndarray | None = None) -> np.ndarray:
    """[..., particles, dim] -> [...]: the mean squared difference over the axes and the particles that both have.

    NaN where they have none in common.
    """
    squares = np.square(nearest_image(predicted.astype(np.float64) - truth, box))
    errors = squares.mean(axis=(-2, -1))
    if not np.isnan(errors).any():
        return errors
    with np.errstate(invalid="ignore"):
        return np.nansum(squares, axis=(-2, -1)) / np.count_nonzero(~np.isnan(squares), axis=(-2, -1))


def motion_statistics(trajectories: Sequence[Trajectory], box: np.ndarray | None = None) -> dict[str, list[float]]:
    """`vel_mean`, `vel_std`, `acc_mean` and `acc_std` of the moving particles, per frame."""
    cached_statistics = statistics_of(trajectories, box)
    statistics: dict[str, list[float]] = {}
    for name, field in {"vel": "velocity", "acc": "acceleration"}.items():
        count = sum(getattr(run, f"{field}_counts").sum() for run in cached_statistics)
        mean, square = np.sum([getattr(run, field).sum(axis=0) for run in cached_statistics], axis=0) / max(1, count)
        statistics |= {f"{name}_mean": mean.tolist(), f"{name}_std": np.sqrt(np.maximum(square - mean**2, 0)).tolist()}
    return statistics


def gravity_per_frame(trajectories: Sequence[Trajectory], metadata: Metadata) -> np.ndarray | None:
    """Gravity [dim] in length per frame squared: the metadata's, else what free flight shows, else None.

    In free flight nearly all particles of a frame share one acceleration. Gravity is taken to be known when
    at least 5 such frames agree on it within 2 %, and they are most of the frames that look like free flight.
    A block that slides shares one acceleration too, so such frames do not count.
    """
    if metadata.gravity is not None and metadata.dt is not None:
        return np.array(metadata.gravity) * metadata.dt**2
    shared = [np.empty((0, metadata.dim))]
    for trajectory in trajectories[:: len(trajectories) // 100 + 1]:
        frames, count, _ = trajectory.positions.shape
        if trajectory.moving.any() and frames > 2:
            lifetimes = trajectory.lifetimes_of(trajectory.moving)
            start = int(lifetimes[:, 0].min())
            first = trajectory.positions[start : start + max(8, 2**21 // count)]
            early = np.flatnonzero(trajectory.moving)[lifetimes[:, 0] < start + len(first)]
            sample = early[:: max(1, len(early) // 256)]
            median, spread = _median_and_spread(np.diff(velocities(first[:, sample], metadata.box), axis=0))
            even = np.flatnonzero(spread < 0.05 * np.linalg.norm(median, axis=1))
            even = even[:: len(even) // 32 + 1]
            shared.append(median[[k for k in even if not _slides(first[k + 1], median[k], trajectory, metadata)]])
    flight = np.concatenate(shared)
    if len(flight) < 5:
        return None
    centre = np.median(flight, axis=0)
    agreeing = flight[np.linalg.norm(flight - centre, axis=1) < 0.02 * np.linalg.norm(centre)]
    return agreeing.mean(axis=0) if len(agreeing) >= max(5, len(flight) / 2) else None


def _median_and_spread(acceleration: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of [frames, particles, dim]: each frame's median, and how far from it 90 % of its particles lie at most.

    A frame without particles gets 0 for both.
    """
    by_axis = np.ascontiguousarray(acceleration.transpose(2, 0, 1))
    centre = _quantiles(by_axis, 0.5)
    distances = np.sqrt(np.square(by_axis - centre[..., None]).sum(axis=0))
    return centre.T, _quantiles(distances, 0.9)


def _quantiles(values: np.ndarray, share: float) -> np.ndarray:
    """`np.nanquantile` along the last axis, which takes a row at a time. A row without numbers gets 0."""
    ordered = np.sort(values, axis=-1)  # NaN comes last
    last = np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True) - 1
    place = share * last.clip(min=0)
    below = np.take_along_axis(ordered, np.floor(place).astype(int), axis=-1)
    above = np.take_along_axis(ordered, np.ceil(place).astype(int), axis=-1)
    return np.where(last < 0, 0, below + (above - below) * (place % 1))[..., 0]


def _slides(frame: np.ndarray, acceleration: np.ndarray, trajectory: Trajectory, metadata: Metadata) -> bool:
    """Whether the moving particles touch a wall or kinematic particles, and their `acceleration` points along those."""
    from scipy.spatial import KDTree

    present = ~np.isnan(frame[:, 0])
    points = frame[present & trajectory.moving]
    direction = acceleration / np.linalg.norm(acceleration)
    lower, upper = metadata.wall_positions.T
    touched = np.minimum(points.min(axis=0) - lower, upper - points.max(axis=0)) < 0.4 * metadata.radius
    if (touched & (metadata.box == 0) & (np.abs(direction) < 0.02)).any():
        return True
    obstacles = frame[present & ~trajectory.moving]
    if not len(obstacles):
        return False
    pairs = KDTree(points).sparse_distance_matrix(KDTree(obstacles), metadata.radius, output_type="ndarray")
    normal = (points[pairs["i"]] - obstacles[pairs["j"]]).sum(axis=0)
    return bool(abs(normal @ direction) < 0.3 * np.linalg.norm(normal))
