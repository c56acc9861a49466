"""Deriving the metadata that the sources lack, checking the trajectories against it, and writing the dataset."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.checks import statistics_findings
from gns_kan.data.conversion.agreement import agreed, require_same_frame_time, with_same_features
from gns_kan.data.conversion.axes import axis_flags, kept_axes
from gns_kan.data.conversion.bounds import finite_bounds, given_sides, gravity_before_walls, with_outlets, with_walls
from gns_kan.data.conversion.features import with_parameters, with_radii
from gns_kan.data.conversion.gather import gather
from gns_kan.data.conversion.gathered import Gathered
from gns_kan.data.conversion.parameters import ParameterTable
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.splits import deal
from gns_kan.data.conversion.tracking.scratch import open_scratch
from gns_kan.data.conversion.tracking.swaps import first_swap
from gns_kan.data.dataset import check_alike, new_dataset, publish_dataset
from gns_kan.data.metadata import PERIODIC, RADIUS, STATISTICS, Metadata
from gns_kan.data.neighbours import suitable_radius
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import with_progress

log = logging.getLogger(__name__)

_FLAGS = {"dt": "dt", "gravity": "gravity", RADIUS: "radius", "bounds": "bounds", PERIODIC: "periodic"}
"""The flag for each field that has one."""


def write_converted(settings: Conversion) -> None:
    """Write the dataset, whole or not at all."""
    path = Path(str(settings.output_path))
    with new_dataset(path) as results, open_scratch(path) as scratch:
        table = ParameterTable(settings)
        gathered = with_parameters(with_radii(gather(settings, scratch, table), settings), table.names)
        gathered = with_same_features(gathered, settings, table.names)
        check_alike([item.trajectory for item in gathered], settings.dim or gathered[0].trajectory.positions.shape[2])
        require_same_frame_time(gathered, settings)
        splits = deal(gathered, settings)
        metadata = _metadata(gathered, next(iter(splits.values())), settings)
        publish_dataset(results, splits, metadata, settings.format)


def _metadata(gathered: Sequence[Gathered], first_split: list[Trajectory], settings: Conversion) -> Metadata:
    """Flags win over the sources' fields, and those over what the positions show."""
    name = gathered[0].trajectory.name
    origin = f"the metadata of {name}"
    trajectories = [item.trajectory for item in gathered]
    dim = first_split[0].positions.shape[2]
    dropped = gathered[-1].dropped_axis  # frames come after datasets
    if not any(trajectory.moving.any() for trajectory in first_split):
        raise InputError(f"{name}: all particles are kinematic")

    flags = {"dt": settings.dt, RADIUS: settings.radius} | axis_flags(settings, dim, dropped)
    fields = _shared_fields(gathered)
    for field, flag in _FLAGS.items():
        fields[field] = agreed(gathered, field, flag) if flags[field] is None else flags[field]
    sides = given_sides(fields["bounds"], dim, origin)
    if settings.bounds is None:
        with_gaps = [item.trajectory for item in gathered if item.from_frames and item.trajectory.has_gaps]
        sides = with_outlets(sides, with_gaps, fields[PERIODIC], kept_axes(dim, dropped))
    radius = fields[RADIUS]
    stated = set(STATISTICS) <= set(fields) and not settings.recompute_statistics
    fields |= {"bounds": finite_bounds(sides, trajectories).tolist(), RADIUS: radius or 1.0}
    if not stated:
        fields |= {statistic: [0.0] * dim for statistic in STATISTICS}
    metadata = Metadata.from_dict(fields, origin)
    if not np.isfinite(sides[metadata.periodic]).all():
        raise InputError(f"{name}: a periodic axis needs its period; pass --bounds, with both sides of that axis")

    for item in with_progress("Checking the particles' order", gathered, len(gathered)):
        _refuse_swaps(item, metadata.box)
    for finding in statistics_findings(first_split, metadata) if stated else []:
        raise InputError(f"{origin}: {finding.text}")
    if not stated:
        metadata = replace(metadata, **motion_statistics(first_split, metadata.box))  # type: ignore[arg-type]
    metadata = replace(metadata, radius=radius or suitable_radius(first_split, metadata.box))
    if not metadata.radius:
        raise InputError(f"{name}: its particles are too few or coincide, so no radius follows; pass --radius")
    for item in gathered:
        _refuse_disorder(item, metadata)
    return with_walls(_with_gravity(metadata, first_split, sides), sides, trajectories, kept_axes(dim, dropped))


def _shared_fields(gathered: Sequence[Gathered]) -> dict[str, Any]:
    """Those that all sources have alike. One source's statistics or solver say nothing of another's runs."""
    first, *others = {item.source: item.fields for item in gathered}.values()
    shared = {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}
    given = {name for fields in (first, *others) for name, value in fields.items() if value is not None}
    if left_out := sorted(given - {*shared, *_FLAGS, *STATISTICS}):
        log.info("Metadata not used, as the sources differ in it: %s", ", ".join(left_out))
    return shared


def _refuse_swaps(item: Gathered, box: np.ndarray) -> None:
    if not (swap := first_swap(item.written, box)):
        return
    frame, count = swap
    numbers = item.frame_numbers
    ids = f"has the ids {item.id_heading}" if item.id_heading else "has no ids"
    advice = "write a column of ids that stay with the particles, and name it with --columns id=NAME"
    longest = max(numbers[:frame], numbers[frame:], key=len)
    if frame > 1 and len(longest) >= 3:  # otherwise it is likely to happen in every frame
        advice += f", or pass --frames {longest[0]:.15g} {longest[-1]:.15g}"
    raise InputError(
        f"{item.trajectory.name}: {ids}, and its particles jump: {count:,} of them trade places between frames "
        f"{numbers[frame - 1]:.15g} and {numbers[frame]:.15g}, as when rows are reordered; {advice}"
    )


def _refuse_disorder(item: Gathered, metadata: Metadata) -> None:
    """Frames without ids in which the particles move too wildly for any path to be followed."""
    if item.from_frames and not item.id_heading:
        acceleration = np.linalg.norm(motion_statistics([item.trajectory], metadata.box)["acc_std"])
        if acceleration > metadata.radius:
            raise InputError(
                f"{item.trajectory.name}: has no ids, and its particles jump as if their order changed; write an id "
                "column, or if they wrap round a box, pass --periodic and --bounds"
            )


def _with_gravity(metadata: Metadata, trajectories: list[Trajectory], sides: np.ndarray) -> Metadata:
    if metadata.dt is None:
        if metadata.gravity is not None:
            raise InputError("gravity needs the time between frames; pass --dt")
        log.info("The time between frames is not given, so time is in frames; --dt sets it")
    gravity = gravity_before_walls(trajectories, metadata, sides)
    if gravity is not None and metadata.dt is not None and metadata.gravity is None:
        gravity = np.where(np.abs(gravity) < 1e-3 * np.abs(gravity).max(), 0, gravity) / metadata.dt**2
        metadata = replace(metadata, gravity=[float(f"{value:.5g}") for value in gravity])
        log.info("Gravity, estimated from free flight: %s; --gravity sets it", metadata.gravity)
    return metadata
