"""From series of frames to trajectories, which share their axes, their units and the time between their frames."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.conversion.finding.series import Series
from gns_kan.data.conversion.gathered import Gathered
from gns_kan.data.conversion.masses import grain_radii, particle_masses
from gns_kan.data.conversion.particle_types import SourceTypes
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.tables.columns import ColumnPicker, ColumnRequest
from gns_kan.data.conversion.tables.frame import Frame, role_label
from gns_kan.data.conversion.tables.units import unit_factors
from gns_kan.data.conversion.tracking.assembly import Assembled, assemble, first_frame
from gns_kan.data.conversion.tracking.parts import parts_of
from gns_kan.data.conversion.tracking.scratch import Scratch
from gns_kan.data.headings import plain_name
from gns_kan.data.lifetimes import lifetimes_within
from gns_kan.data.metadata import PERIODIC
from gns_kan.data.trajectory import KINEMATIC, SAND, Trajectory
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar

log = logging.getLogger(__name__)


class Run(NamedTuple):
    """An assembled run on the dataset's frames."""

    assembled: Assembled
    dt: float | None
    indices: np.ndarray
    weights: np.ndarray
    """With `indices`, as `Timeline.stencils` gives them."""
    numbers: np.ndarray
    """[particles]: of those that any frame has."""
    lifetimes: np.ndarray
    columns: dict[str, np.ndarray]
    """Each particle's, by role."""


def read_runs(
    series: Sequence[Series], settings: Conversion, scratch: Scratch, parameters: Collection[str]
) -> list[Run]:
    """`parameters` are the names in --parameters, which no column of the frames need have."""
    if not series:
        return []
    request = ColumnRequest(
        named=settings.named_columns,
        material=_features(settings, parameters),
        outputs=settings.field_requests,
        skip=settings.skip or [],
    )
    pickers = [ColumnPicker(request) for _ in series]
    firsts = [first_frame(one, picker, settings) for one, picker in zip(series, pickers, strict=True)]
    _require_same_components(firsts)
    plans = zip(series, pickers, firsts, unit_factors(firsts), strict=True)
    with progress_bar("Reading frames", total=len(series) + 1e-6) as bar:
        assembled = [assemble(*plan, settings, scratch, bar) for plan in plans]
    if ids := sorted({run.id_heading.strip() for run in assembled if run.id_heading}):
        log.info("Particles are matched by the column %s", " or ".join(ids))
    if count := sum(run.tracks.matcher.by_motion for run in assembled):
        log.info("Runs whose particles come and go without ids, and are followed by their motion and size: %d", count)
    if unused := sorted({name.strip() for run in assembled for name in run.unused}):
        advice = "--material_fields gives any to the network, and --output_fields has it predict any."
        log.info("Columns not used: %s. %s", ", ".join(unused), advice)
    if varying := sorted({role for run in assembled for role in run.tracks.varying} - {"density"}):
        log.info("The %s changes over the frames; each particle keeps its first", " and ".join(varying))
    dt = _resampled_dt(assembled, settings)
    return [_on_frames(run, run.timeline.dt if run.timeline.is_even else dt) for run in assembled]


def _features(settings: Conversion, parameters: Collection[str]) -> list[str]:
    return [name for name in settings.material_fields or [] if name not in parameters]


def _require_same_components(firsts: Sequence[Frame]) -> None:
    """A field that is gathered from several columns must mean the same in all runs. Logs those columns."""
    first_seen: dict[str, tuple[str, str]] = {}
    for frame in firsts:
        for role, headings in frame.headings.items():
            if not role.startswith("output ") or ", " not in headings:
                continue
            name = role_label(role)
            columns = ", ".join(map(plain_name, headings.split(", ")))
            expected, origin = first_seen.setdefault(name, (columns, frame.name))
            if columns != expected:
                raise InputError(
                    f"{name} would be {expected} in {origin} and {columns} in {frame.name}; "
                    f"name the columns that all runs have, as in --output_fields {name}=COLUMN,COLUMN"
                )
    for name, (columns, _) in first_seen.items():
        log.info("The field %s is made of the columns %s", name, columns)


def _resampled_dt(assembled: Sequence[Assembled], settings: Conversion) -> float | None:
    """The time between the frames that are interpolated for runs whose own are uneven."""
    uneven = [run for run in assembled if not run.timeline.is_even]
    if not uneven:
        return None
    of_others = [run.timeline.dt for run in assembled if run.timeline.is_even and run.timeline.dt]
    dt = settings.dt or (of_others[0] if of_others else max(run.timeline.dt or 0 for run in uneven))
    for run in uneven:
        marks = run.timeline.marks
        duration = (marks[-1].time or 0) - (marks[0].time or 0)
        if not 2 <= duration / dt <= 10 * len(marks):
            raise InputError(
                f"{run.name}: has {len(marks)} uneven frames over a time of {duration:g}, which cannot be resampled at "
                f"{dt:g}; pass --dt {run.timeline.dt:g}"
            )
    which = uneven[0].name if len(uneven) == 1 else f"{len(uneven)} runs"
    log.info("The frames of %s are uneven in time, so cubics give frames that are %g apart; --dt sets that", which, dt)
    return dt


def _on_frames(run: Assembled, dt: float | None) -> Run:
    indices, weights = run.timeline.stencils(dt)
    spans = run.tracks.lifetimes([mark.record for mark in run.timeline.marks])
    lifetimes = np.stack([np.searchsorted(indices[:, 0], spans[:, 0]), np.searchsorted(indices[:, -1], spans[:, 1])], 1)
    numbers = np.flatnonzero(lifetimes[:, 0] < lifetimes[:, 1])
    if not len(numbers):
        raise InputError(f"{run.name}: no particle stays for 4 frames")
    columns = run.tracks.properties(numbers)
    if "density" in run.tracks.varying:  # a fluid's, which says nothing of a grain's mass
        columns.pop("density", None)
    return Run(run, dt, indices, weights, numbers, lifetimes[numbers], columns)


def source_types(run: Run) -> SourceTypes:
    if "type" in run.columns:
        return SourceTypes(run.assembled.name, run.columns["type"], None, run.assembled.tracks.moved_types)
    return SourceTypes(run.assembled.name, np.full(len(run.numbers), SAND), {})


def of_frames(
    runs: Sequence[Run], types: Sequence[np.ndarray], settings: Conversion, parameters: Collection[str]
) -> list[list[Gathered]]:
    """For each run its trajectory, or its several if it is cut into parts."""
    if not runs:
        return []
    dropped, axes = _axes(runs, settings)
    features = _features(settings, parameters)
    names = _run_names([Path(run.assembled.name) for run in runs])
    assumptions = set()
    results = []
    for run, particle_types, name in zip(runs, types, names, strict=True):
        moving = particle_types != KINEMATIC
        mass, assumption = particle_masses(run.assembled.name, run.columns, moving, settings)
        if assumption and mass is not None and np.ptp(mass):
            assumptions.add(assumption)
        material = [run.columns[f"material {feature}"] for feature in features]
        properties = {
            "particle_types": particle_types,
            "material": np.stack(material, axis=1) if material else None,
            "mass": mass,
            "radius": grain_radii(run.columns),
        }
        fields = _fields(run, axes) | {"material_names": features or None}
        stretches = parts_of(run.lifetimes[moving], len(run.indices))
        items: list[Gathered] = []
        for frames in stretches:
            item = _part(run, frames, properties, axes, is_whole=len(stretches) == 1)
            trajectory = replace(item.trajectory, run=name)
            items.append(
                replace(item, trajectory=trajectory, fields=fields, dropped_axis=dropped, continues=bool(items))
            )
        results.append(items)
    for assumption in sorted(assumptions):
        log.info("%s; --grains sets the shape, and --skip mass makes them equal", assumption)
    _tell_of_gaps(results)
    return results


def _fields(run: Run, axes: slice) -> dict[str, Any]:
    fields: dict[str, Any] = {"dt": run.dt or None}
    if box := run.assembled.first.box:
        box = box[: len(run.assembled.tracks.origin)][axes]
        fields["bounds"] = [[axis.lower, axis.upper] for axis in box]
        fields[PERIODIC] = [axis.periodic for axis in box]
    return fields


def _part(run: Run, frames: range, properties: dict[str, Any], axes: slice, is_whole: bool) -> Gathered:
    """Those `frames` of the run, and the particles that are in them."""
    scratch = run.assembled.tracks.scratch
    timeline = run.assembled.timeline
    lifetimes = lifetimes_within(run.lifetimes, frames)
    rows = np.flatnonzero(lifetimes[:, 0] < lifetimes[:, 1])
    indices = run.indices[frames.start : frames.stop].tolist()
    weights = run.weights[frames.start : frames.stop].tolist()
    blends = [
        [(timeline.marks[index].record, weight) for index, weight in zip(*stencil, strict=True)]
        for stencil in zip(indices, weights, strict=True)
    ]
    marks = timeline.marks[indices[0][0] : indices[-1][-1] + 1]
    name = run.assembled.name
    if not is_whole:
        name += f", frames {marks[0].number:.15g} to {marks[-1].number:.15g}"

    numbers = run.numbers[rows]
    own: dict[str, Any] = {key: values[rows] for key, values in properties.items() if values is not None}
    outputs = [role_label(role) for role in run.assembled.first.columns if role.startswith("output ")]
    trajectory = Trajectory.checked(
        name,
        scratch.frames("positions", blends, numbers, axes),
        fields={field: scratch.frames(field, blends, numbers, slice(None)) for field in outputs},
        **own,
    )
    if (lifetimes[rows] != (0, len(frames))).any():
        trajectory = replace(trajectory, lifetimes=lifetimes[rows])
    return Gathered(
        trajectory=trajectory,
        source=Path(run.assembled.name),
        fields={},
        written=scratch.frames("positions", [[(mark.record, 1.0)] for mark in marks], numbers, axes),
        frame_numbers=[mark.number for mark in marks],
        from_frames=True,
        step_gap=None if run.dt else (marks[-1].step - marks[0].step) / (len(marks) - 1),
        id_heading=run.assembled.id_heading,
    )


def _axes(runs: Sequence[Run], settings: Conversion) -> tuple[str | None, slice]:
    """The axis to drop, and those to keep. 2D solvers often write a third coordinate that never differs."""
    tracks = [run.assembled.tracks for run in runs]
    if settings.dim == 3 or any(len(own.origin) == 2 for own in tracks):
        return None, slice(None)
    for axis, others in {2: slice(0, 2), 1: slice(0, 3, 2), 0: slice(1, 3)}.items():
        if all(own.is_flat[axis] for own in tracks):
            log.info("All positions have the same %s, so the dataset is 2D; --dim 3 keeps that axis", "xyz"[axis])
            return "xyz"[axis], others
    return None, slice(None)


def _run_names(paths: Sequence[Path]) -> list[str]:
    """Each path without the folders that all lie in, and without the end that all share, such as post/dump.txt."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100 (which resolves no links)
    if len(set(parts)) == 1:
        return [own[-1] for own in parts]
    while min(map(len, parts)) > 1 and len({own[0] for own in parts}) == 1:
        parts = [own[1:] for own in parts]
    while min(map(len, parts)) > 1 and len({own[-1] for own in parts}) == 1:
        parts = [own[:-1] for own in parts]
    return ["/".join(own) for own in parts]


def _tell_of_gaps(results: Sequence[Sequence[Gathered]]) -> None:
    if count := sum(any(item.trajectory.has_gaps for item in items) for items in results):
        log.info("Particles come or go in %d of %d runs; each is learned from where it is present", count, len(results))
    if count := sum(len(items) > 1 for items in results):
        log.info("Runs that are cut into parts, as many particles pass through them: %d", count)
