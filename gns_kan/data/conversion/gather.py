"""Every source's trajectories, with the metadata fields that the source itself gives."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gns_kan.data.conversion.finding.series import Series
from gns_kan.data.conversion.finding.sources import resolve
from gns_kan.data.conversion.frame_runs import of_frames, read_runs, source_types
from gns_kan.data.conversion.gathered import Gathered
from gns_kan.data.conversion.parameters import ParameterTable
from gns_kan.data.conversion.particle_types import SourceTypes, our_types
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.splits import lone_run
from gns_kan.data.conversion.tracking.scratch import Scratch
from gns_kan.data.dataset import SPLITS, read_trajectories, refuse_force_file, split_file
from gns_kan.data.metadata import Metadata, read_fields
from gns_kan.data.trajectory import KINEMATIC
from gns_kan.runtime.errors import InputError


def gather(settings: Conversion, scratch: Scratch, table: ParameterTable) -> list[Gathered]:
    sources = resolve(settings, table.files)
    series = [source for source in sources if isinstance(source, Series)]
    if not series and settings.kinematic_types:
        pairs = " ".join(f"{number}={KINEMATIC}" for number in settings.kinematic_types)
        raise InputError(f"--kinematic_types is for frame files; for a dataset, replace it by --types {pairs}")
    stored = [item for source in sources if isinstance(source, Path) for item in _of_dataset(source, settings)]
    places = [item.source / item.trajectory.run if item.trajectory.run else item.source for item in stored]
    rows = table.rows_of([*places, *(Path(one.name) for one in series)])  # before the long work
    if len(series) == len(sources) == 1 and not (settings.split or rows[0].split):
        raise lone_run(series[0].name)
    runs = read_runs(series, settings, scratch, table.names)

    stored_types = [
        SourceTypes(item.trajectory.name, item.trajectory.particle_types, item.fields.get("type_names") or {})
        for item in stored
    ]
    types = our_types(stored_types + [source_types(run) for run in runs], settings)
    by_run = [
        [replace(item, trajectory=replace(item.trajectory, particle_types=numbers))]
        for item, (numbers, _) in zip(stored, types, strict=False)
    ]
    by_run += of_frames(runs, [numbers for numbers, _ in types[len(stored) :]], settings, table.names)
    type_names = {name: ours for _, names in types for name, ours in names.items()}
    return [
        replace(
            item,
            trajectory=replace(item.trajectory, parameters={**item.trajectory.parameters, **row.values}),
            split=row.split or item.split,
            fields=item.fields | {"type_names": type_names or None},
        )
        for items, row in zip(by_run, rows, strict=True)
        for item in items
    ]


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
            yield Gathered(
                trajectory=part,
                source=source,
                split=split if split in SPLITS else None,
                fields=fields,
                written=part.positions,
                frame_numbers=range(len(whole.positions))[kept],
            )
