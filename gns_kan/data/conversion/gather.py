"""Every source's trajectories, with the metadata fields that the source itself gives."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.conversion.assembly import Assembled, assemble
from gns_kan.data.conversion.columns import Run, plan_run
from gns_kan.data.conversion.masses import particle_masses
from gns_kan.data.conversion.particle_types import SourceTypes, our_types
from gns_kan.data.conversion.scratch import Scratch
from gns_kan.data.conversion.series import Series
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.sources import resolve
from gns_kan.data.conversion.units import unit_factors
from gns_kan.data.dataset import SPLITS, read_trajectories, refuse_force_file, split_file
from gns_kan.data.headings import plain_name
from gns_kan.data.metadata import PERIODIC, Metadata, read_fields
from gns_kan.data.trajectory import KINEMATIC, SAND, Trajectory
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gathered:
    trajectory: Trajectory
    source: Path
    """The dataset, file or folder that it came from."""
    split: str | None
    fields: dict[str, Any]
    """Under their names in metadata.json. In `bounds`, an open side is infinite and an unknown one is None."""
    frame_numbers: Sequence[float]
    """As --frames counts them."""
    from_frames: bool = False
    id_heading: str | None = None
    """Of the column by which the particles of frames were matched."""
    dropped_axis: str | None = None
    """The source's axis along which all positions are equal."""


def gather(settings: Conversion, scratch: Scratch) -> list[Gathered]:
    sources = resolve(settings.sources, settings.skip or [])
    series = [source for source in sources if isinstance(source, Series)]
    if not series and settings.kinematic_types:
        pairs = " ".join(f"{number}={KINEMATIC}" for number in settings.kinematic_types)
        raise InputError(f"--kinematic_types is for frame files, as a dataset says this itself; pass --types {pairs}")
    stored = [item for source in sources if isinstance(source, Path) for item in _of_dataset(source, settings)]
    assembled = _assemble_all(series, settings, scratch)
    source_types = [
        SourceTypes(item.trajectory.name, item.trajectory.particle_types, item.fields.get("type_names") or {})
        for item in stored
    ]
    types = our_types(source_types + [_source_types(run) for run in assembled], settings)
    gathered = [
        replace(item, trajectory=replace(item.trajectory, particle_types=numbers))
        for item, (numbers, _) in zip(stored, types, strict=False)
    ]
    if assembled:
        gathered += _of_frames(assembled, [numbers for numbers, _ in types[len(stored) :]], settings, scratch.mapped())
    type_names = {name: ours for _, names in types for name, ours in names.items()}
    return [replace(item, fields=item.fields | {"type_names": type_names or None}) for item in gathered]


def _of_dataset(source: Path, settings: Conversion) -> Iterator[Gathered]:
    folder = source if source.is_dir() else source.parent
    skip = settings.skip or []
    refuse_force_file(folder, skip)
    fields = read_fields(folder / "metadata.json", "train") if (folder / "metadata.json").exists() else {}
    if fields.get("walls") or fields.get("type_names"):
        sides = Metadata.from_dict(fields, folder / "metadata.json").wall_positions
        fields |= {"bounds": sides.tolist(), "walls": None}
    dim = settings.dim or fields.get("dim") or len(fields.get("bounds") or [])
    files = {split: split_file(folder, split) for split in SPLITS} if source.is_dir() else {source.stem: source}
    first, last = settings.frames or (0, math.inf)
    for split, file in files.items():
        for whole in read_trajectories(file, dim, skip, settings.field_requests) if file else []:
            if whole.solids:
                raise InputError(f"{whole.name}: has solids, which convert cannot carry over; use the dataset as it is")
            kept = slice(max(0, math.ceil(first)), int(min(last, len(whole.positions))) + 1)
            part = replace(whole.part(kept), mass=None if "mass" in skip else whole.mass)
            if len(part.positions) < 3:
                raise InputError(f"{part.name}: has {len(part.positions)} frames to convert, expected 3 or more")
            yield Gathered(part, source, split if split in SPLITS else None, fields, range(len(whole.positions))[kept])


def _assemble_all(series: Sequence[Series], settings: Conversion, scratch: Scratch) -> list[Assembled]:
    plans = [plan_run(files, settings) for files in series]
    _require_same_components([run for run, _ in plans])
    factors = unit_factors([first for _, first in plans])
    with progress_bar("Reading frames", total=len(series) + 1e-6) as bar:
        assembled = [assemble(run, own, settings, scratch, bar) for (run, _), own in zip(plans, factors, strict=True)]
    if ids := sorted({run.id_heading.strip() for run in assembled if run.id_heading}):
        log.info("Particles are matched by the column %s", " or ".join(ids))
    if unused := sorted({name.strip() for run in assembled for name in run.unused}):
        advice = "--material_fields gives any to the network, and --output_fields has it predict any."
        log.info("Columns not used: %s. %s", ", ".join(unused), advice)
    if varying := sorted({role for run in assembled for role in run.varying}):
        log.info("The %s changes over the frames; masses are those of the first", " and ".join(varying))
    return assembled


def _require_same_components(runs: Sequence[Run]) -> None:
    """A field that is gathered from several columns must mean the same in all runs. Logs those columns."""
    first_seen: dict[str, tuple[str, str]] = {}
    for run in runs:
        for name, roles in run.outputs.items():
            if len(roles) == 1:
                continue
            columns = ", ".join(plain_name(run.further[role]) for role in roles)
            expected, origin = first_seen.setdefault(name, (columns, run.series.name))
            if columns != expected:
                raise InputError(
                    f"{name} would be {expected} in {origin} and {columns} in {run.series.name}; "
                    f"name the columns that all runs have, as in --output_fields {name}=COLUMN,COLUMN"
                )
    for name, (columns, _) in first_seen.items():
        log.info("The field %s is made of the columns %s", name, columns)


def _source_types(run: Assembled) -> SourceTypes:
    columns = run.first.columns
    if "type" in columns:
        return SourceTypes(run.name, columns["type"], None)
    return SourceTypes(run.name, np.full(len(columns["x"]), SAND), {})


def _of_frames(
    assembled: Sequence[Assembled], types: Sequence[np.ndarray], settings: Conversion, scratch: np.ndarray
) -> Iterator[Gathered]:
    dropped, axes = _axes([run.positions.view(scratch) for run in assembled], settings)
    assumptions = set()
    for run, particle_types in zip(assembled, types, strict=True):
        columns = run.first.columns
        positions = run.positions.view(scratch)
        fields: dict[str, Any] = {"dt": run.dt or None, "material_names": settings.material_fields}
        if run.first.box:
            box = run.first.box[: positions.shape[2]][axes]
            fields["bounds"] = [[axis.lower, axis.upper] for axis in box]
            fields[PERIODIC] = [axis.periodic for axis in box]
        features = [columns[f"material {name}"] for name in settings.material_fields or []]
        material = np.stack(features, axis=1) if features else None
        mass, assumption = particle_masses(run.name, columns, particle_types != KINEMATIC, settings.grains)
        outputs = {name: stored.view(scratch) for name, stored in run.outputs.items()}
        trajectory = Trajectory.checked(run.name, positions[..., axes], particle_types, material, mass, outputs)
        if assumption and trajectory.mass is not None:
            assumptions.add(assumption)
        yield Gathered(trajectory, Path(run.name), None, fields, run.numbers, True, run.id_heading, dropped)
    for assumption in sorted(assumptions):
        log.info("%s; --grains sets the shape, and --skip mass makes them equal", assumption)


def _axes(runs: Sequence[np.ndarray], settings: Conversion) -> tuple[str | None, slice]:
    """The axis to drop, and those to keep. 2D solvers often write a third coordinate that never differs."""
    if settings.dim == 3 or any(positions.shape[2] == 2 for positions in runs):
        return None, slice(None)
    for axis, others in {2: slice(0, 2), 1: slice(0, 3, 2), 0: slice(1, 3)}.items():
        if not any(np.ptp(positions[..., axis]) for positions in runs):
            log.info("All positions have the same %s, so the dataset is 2D; --dim 3 keeps that axis", "xyz"[axis])
            return "xyz"[axis], others
    return None, slice(None)
