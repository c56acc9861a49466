"""What looks wrong in a dataset, found before any time is spent on it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.data.neighbours import neighbour_counts
from gns_kan.data.rounding import rounding_step
from gns_kan.data.statistics import gravity_per_frame, motion_statistics
from gns_kan.data.trajectory import INITIAL_FRAMES, Trajectory
from gns_kan.data.trajectory_statistics import field_ranges, statistics_of

STATISTICS_FACTOR = 10
MOST_NEIGHBOURS = 1000


class Finding(NamedTuple):
    text: str
    fatal: bool = False
    """Training would be wasted, so it stops."""


def findings(trajectories: Sequence[Trajectory], metadata: Metadata) -> Iterator[Finding]:
    """Reads all of the positions and fields, so it raises if any value is not finite."""
    yield from statistics_findings(trajectories, metadata)
    for trajectory in trajectories:
        if (frames := len(trajectory.positions)) <= INITIAL_FRAMES:
            yield Finding(f"{trajectory.name} has {frames} frames; training needs over {INITIAL_FRAMES}", True)
            break
    if any(trajectory.has_gaps for trajectory in trajectories):
        if metadata.has_solids:
            yield Finding("its particles come and go, which training does not take together with solids", True)
        if not any(trajectory.counts(INITIAL_FRAMES + 1, moving=True).any() for trajectory in trajectories):
            yield Finding(f"no moving particle stays for over {INITIAL_FRAMES} frames; save frames more often", True)
            return
    for name, (lowest, highest) in field_ranges(trajectories).items():
        if lowest == highest:
            yield Finding(f"the output field {name} is {lowest:g} everywhere, so there is nothing to learn of it")
    cached_statistics = [statistics for statistics in statistics_of(trajectories, metadata.box) if statistics.moving]
    if not any(statistics.top_speed for statistics in cached_statistics):
        yield Finding("no particle moves, other than kinematic ones", True)
        return
    yield from _radius_findings(trajectories, metadata)

    lower, upper = metadata.wall_positions.T
    spans = np.array([statistics.span for statistics in cached_statistics])
    past = np.maximum(lower - spans[..., 0], spans[..., 1] - upper).max(axis=0) * (metadata.box == 0)
    if past.max() > 3 * metadata.radius:
        yield Finding(f"particles get {past.max():.3g} past bounds along {'xyz'[past.argmax()]}; are those the walls?")
    acceleration = float(np.linalg.norm(motion_statistics(trajectories, metadata.box)["acc_std"]))
    if acceleration > metadata.radius:
        yield Finding("velocities change by over a radius a frame: frames are too far apart, or particles are mixed up")
    step = float(np.spacing(np.abs(spans).max().astype(trajectories[0].positions.dtype)))
    if step > 0.1 * acceleration > 0:
        yield Finding(f"positions are rounded to {step:.2g}, beside accelerations of {acceleration:.2g}; save float64")
    elif 0.1 * acceleration < (step := rounding_step(trajectories)) < 100 * acceleration:  # past that, it adds no noise
        yield Finding(
            f"positions are rounded to {step:.2g}, beside accelerations of {acceleration:.2g}; "
            "have the solver write more digits"
        )
    if metadata.gravity is not None and metadata.dt is not None and not metadata.has_solids:
        stated = np.array(metadata.gravity) * metadata.dt**2
        seen = gravity_per_frame(trajectories, replace(metadata, gravity=None))
        if seen is not None and np.linalg.norm(seen - stated) > 0.2 * np.linalg.norm(seen):
            shown = ", ".join(f"{value:.3g}" for value in seen / metadata.dt**2)
            yield Finding(f"gravity is {metadata.gravity}, and free flight shows ({shown}); check it and dt")


def statistics_findings(trajectories: Sequence[Trajectory], metadata: Metadata) -> Iterator[Finding]:
    """The metadata's statistics against the positions'. An axis along which next to nothing moves is let off."""
    measured = motion_statistics(trajectories, metadata.box)
    for kind in ("vel", "acc"):
        stated = np.array(getattr(metadata, f"{kind}_std"))
        actual = np.array(measured[f"{kind}_std"])
        floor = 0.01 * actual.max() + 1e-3 * np.abs(measured[f"{kind}_mean"]).max()
        low, high = np.sort([stated, actual], axis=0) + floor
        shift = np.abs(np.subtract(getattr(metadata, f"{kind}_mean"), measured[f"{kind}_mean"]))
        wrong = {"std": high > STATISTICS_FACTOR * low, "mean": shift > STATISTICS_FACTOR * high}
        for name in (f"{kind}_{part}" for part, axes in wrong.items() if floor and axes.any()):
            said = ", ".join(f"{value:.3g}" for value in getattr(metadata, name))
            found = ", ".join(f"{value:.3g}" for value in measured[name])
            yield Finding(
                f"{name} is ({said}), and the positions give ({found}), per frame and not per second; "
                "pass --recompute_statistics",
                True,
            )
            return


def _radius_findings(trajectories: Sequence[Trajectory], metadata: Metadata) -> Iterator[Finding]:
    counts = neighbour_counts(trajectories, metadata.radius, metadata.box)
    radius = f"a radius of {metadata.radius:.3g}"
    alone = np.mean(counts == 0)
    if counts.mean() > MOST_NEIGHBOURS / 5:
        text = f"{radius} gives a particle {counts.mean():,.0f} neighbours, where 10 to 30 do; lower it with --radius"
        yield Finding(text, counts.mean() > MOST_NEIGHBOURS)
    elif alone > 0.5 and max(len(trajectory.particle_types) for trajectory in trajectories) > 1:
        yield Finding(f"{radius} leaves {alone:.0%} of the particles alone; raise it with --radius", alone > 0.99)
