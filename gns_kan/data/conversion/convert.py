"""Dealing trajectories to splits, deriving the metadata that the sources lack, and writing the dataset."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gns_kan.data.checks import statistics_findings
from gns_kan.data.conversion.gather import Gathered, gather
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.dataset import SPLITS, check_alike, refuse_used_folder, write_dataset
from gns_kan.data.metadata import PERIODIC, RADIUS, STATISTICS, Metadata
from gns_kan.data.neighbours import suitable_radius
from gns_kan.data.statistics import gravity_per_frame, motion_statistics
from gns_kan.data.survey import survey
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def convert(settings: Conversion) -> None:
    """Write the dataset, whole or not at all."""
    path = Path(str(settings.output_path))
    refuse_used_folder(path)
    beside = next(parent for parent in path.absolute().parents if parent.is_dir())  # /tmp may be small
    with TemporaryDirectory(prefix=f".{path.name}.", dir=beside) as scratch:
        gathered = gather(settings, Path(scratch))
        dim = settings.dim or gathered[0].trajectory.positions.shape[2]
        check_alike([each.trajectory for each in gathered], dim)
        splits = _deal(gathered, settings)
        if settings.format == "npz" and any(each.trajectory.mass is not None for each in gathered):
            raise InputError("the particles' masses differ, and npz has no place for them; pass --skip mass")
        write_dataset(path, splits, _metadata(gathered, next(iter(splits.values())), settings), settings.format)


def _deal(gathered: Sequence[Gathered], settings: Conversion) -> dict[str, list[Trajectory]]:
    """By whole trajectories, as frames of one say nearly all about each other."""
    names = [settings.split or each.split for each in gathered]
    loose = np.random.default_rng(0).permutation([index for index, name in enumerate(names) if name is None])
    if len(loose) == 1:
        name = gathered[loose[0]].trajectory.name
        raise InputError(f"{name} is one trajectory, which is not cut up; pass --split train, valid or test")
    held = min(max(1, round(settings.held_out * len(loose))), len(loose) // 2) if settings.held_out else 0
    for place, index in enumerate(loose):
        names[index] = "test" if place < held else "valid" if place < min(2 * held, len(loose) - 1) else "train"
    pairs = list(zip(names, gathered, strict=True))
    return {split: [each.trajectory for name, each in pairs if name == split] for split in SPLITS if split in names}


def _metadata(gathered: Sequence[Gathered], first_split: list[Trajectory], settings: Conversion) -> Metadata:
    """Flags win over the sources' fields, and those over what the positions show."""
    origin, dim = gathered[0].trajectory.name, first_split[0].positions.shape[2]
    if settings.bounds is not None and len(settings.bounds) != 2 * dim:
        raise InputError(f"--bounds has {len(settings.bounds)} numbers, expected {2 * dim} for {dim}D")
    flags: dict[str, Any] = {"dt": settings.dt, "gravity": settings.gravity, RADIUS: settings.radius}
    flags |= {"bounds": settings.bounds and np.reshape(settings.bounds, (dim, 2)).tolist()}
    flags |= {PERIODIC: [axis in settings.periodic for axis in "xyz"[:dim]] if settings.periodic else None}
    fields: dict[str, Any] = dict(gathered[0].fields)
    for name, flag in zip(flags, ("dt", "gravity", "radius", "bounds", "periodic"), strict=True):
        fields[name] = _agreed(gathered, name, flag) if flags[name] is None else flags[name]
    fields |= {"material_names": settings.material_fields} if settings.material_fields else {}
    fields["bounds"] = _bounds([each.trajectory for each in gathered], fields, origin)

    placeholders = {name: [0.0] * dim for name in STATISTICS}
    stated = all(each.fields is gathered[0].fields for each in gathered) and set(STATISTICS) <= set(fields)
    stated = stated and not settings.recompute_statistics
    radius, unmatched = fields[RADIUS], fields.pop("unmatched", False)
    fields |= {RADIUS: radius or 1.0} | ({} if stated else placeholders)
    metadata = Metadata.from_dict(fields, f"the metadata of {origin}")
    if not any(each.moving.any() for each in first_split):
        raise InputError(f"{origin}: all particles are kinematic")
    for finding in statistics_findings(first_split, metadata) if stated else []:
        raise InputError(f"the metadata of {origin}: {finding.text}")
    if not stated:
        metadata = replace(metadata, **motion_statistics(first_split, metadata.box))  # type: ignore[arg-type]
    metadata = replace(metadata, radius=radius or suitable_radius(first_split, metadata.box))
    if not metadata.radius:
        raise InputError(f"{origin}: its particles are too few or coincide, so no radius follows; pass --radius")
    if unmatched and np.linalg.norm(metadata.acc_std) > metadata.radius:
        raise InputError(f"{origin}: has no ids, and its particles jump as if their order changed; write an id column")
    return _with_gravity(metadata, first_split)


def _agreed(gathered: Sequence[Gathered], name: str, flag: str) -> Any:
    first = gathered[0].fields.get(name)
    for each in gathered:
        value = each.fields.get(name)
        if value != first and not (name == "dt" and value and first and abs(value / first - 1) < 1e-3):
            names = gathered[0].trajectory.name, each.trajectory.name
            raise InputError(f"{name} is {first} in {names[0]} and {value} in {names[1]}; choose with --{flag}")
    return first


def _bounds(trajectories: list[Trajectory], fields: dict[str, Any], origin: str) -> Any:
    bounds = fields["bounds"] or [None] * trajectories[0].positions.shape[2]
    if not isinstance(bounds, list) or None not in bounds:
        return bounds
    if any(periodic and side is None for periodic, side in zip(fields[PERIODIC] or [], bounds, strict=False)):
        raise InputError(f"{origin}: a periodic axis needs its period; pass --bounds")
    log.info("No walls are given, so the bounds are as far as any particle gets; --bounds sets them")
    everything = [
        replace(each, particle_types=0 * each.particle_types) if not each.moving.all() else each
        for each in trajectories
    ]
    spans = np.array([each.span for each in survey(everything)])
    found = np.stack([spans[..., 0].min(axis=0), spans[..., 1].max(axis=0)], axis=1).tolist()
    return [side or span for side, span in zip(bounds, found, strict=True)]


def _with_gravity(metadata: Metadata, trajectories: list[Trajectory]) -> Metadata:
    if metadata.dt is None:
        if metadata.gravity is not None:
            raise InputError("gravity needs the time between frames; pass --dt")
        log.info("The time between frames is not given, so time is in frames; --dt sets it")
    gravity = gravity_per_frame(trajectories, metadata)
    if gravity is not None and metadata.dt is not None and metadata.gravity is None:
        gravity = np.where(np.abs(gravity) < 1e-3 * np.abs(gravity).max(), 0, gravity) / metadata.dt**2
        metadata = replace(metadata, gravity=[float(f"{value:.5g}") for value in gravity])
        log.info("Gravity, estimated from free flight: %s; --gravity sets it", metadata.gravity)
    return metadata
