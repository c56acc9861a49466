"""Every source's trajectories, with the metadata fields that the source itself gives."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gns_kan.data.conversion.series import Assembled, assemble
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.conversion.sources import Series, resolve
from gns_kan.data.dataset import SPLITS, read_trajectories, refuse_force_file, split_file
from gns_kan.data.metadata import PERIODIC, read_fields
from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES, SAND, Trajectory
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar

log = logging.getLogger(__name__)


class Gathered(NamedTuple):
    trajectory: Trajectory
    split: str | None
    fields: dict[str, Any]
    """Under their names in metadata.json."""


def gather(settings: Conversion, scratch: Path) -> list[Gathered]:
    """Frames are spooled to files in `scratch`, which must outlast the result."""
    sources = resolve(settings.sources)
    series = [source for source in sources if isinstance(source, Series)]
    if not series and (settings.kinematic_types or settings.material_fields):
        raise InputError("--kinematic_types and --material_fields are for frame files; a dataset says these itself")
    gathered = [each for source in sources if isinstance(source, Path) for each in _of_dataset(source, settings)]
    with progress_bar("Reading frames", total=len(series) + 1e-6) as bar:
        assembled = [assemble(each, settings, scratch / str(index), bar) for index, each in enumerate(series)]
    return gathered + list(_of_frames(assembled, settings) if assembled else [])


def _of_dataset(source: Path, settings: Conversion) -> Iterator[Gathered]:
    folder, skip = source if source.is_dir() else source.parent, settings.skip or []
    refuse_force_file(folder, skip)
    fields = read_fields(folder / "metadata.json", "train") if (folder / "metadata.json").exists() else {}
    dim = settings.dim or fields.get("dim") or len(fields.get("bounds") or [])
    files = {split: split_file(folder, split) for split in SPLITS} if source.is_dir() else {source.stem: source}
    first, last = settings.frames or (0, math.inf)
    for split, file in files.items():
        for whole in read_trajectories(file, dim, skip) if file else []:
            part = whole.part(slice(max(0, math.ceil(first)), int(min(last, len(whole.positions))) + 1))
            if len(part.positions) < 3:
                raise InputError(f"{part.name}: has {len(part.positions)} frames to convert, expected 3 or more")
            yield Gathered(part, split if split in SPLITS else None, fields)


def _of_frames(assembled: Sequence[Assembled], settings: Conversion) -> Iterator[Gathered]:
    axes, types = _axes(assembled, settings), _type_map(assembled, settings.kinematic_types or [])
    if unused := sorted({name for each in assembled for name in each.first.unused}):
        log.info("Columns not used: %s. --material_fields gives any to the network.", ", ".join(unused))
    for name, positions, first, dt in assembled:
        columns, fields = first.columns, dict[str, Any]({"dt": dt} if dt else {})
        if first.box:
            box = first.box[: positions.shape[2]][axes]
            fields["bounds"] = [None if kind == "open" else [lower, upper] for lower, upper, kind in box]
            fields[PERIODIC] = [kind == "periodic" for _, _, kind in box]
        if "id" not in columns:
            fields["unmatched"] = True
        material = [columns[f"material {field}"] for field in settings.material_fields or []]
        trajectory = Trajectory.checked(
            name,
            positions[..., axes],
            np.vectorize(types.get)(columns["type"]) if "type" in columns else SAND,
            np.stack(material, axis=1) if material else None,
            None if "mass" in (settings.skip or []) else columns.get("mass"),
        )
        yield Gathered(trajectory, None, fields)


def _axes(assembled: Sequence[Assembled], settings: Conversion) -> slice:
    """2D solvers often write a third coordinate that never differs."""
    if settings.dim == 3 or any(each.positions.shape[2] == 2 for each in assembled):
        return slice(None)
    for axis, others in {2: slice(0, 2), 1: slice(0, 3, 2), 0: slice(1, 3)}.items():
        if not any(np.ptp(each.positions[..., axis]) for each in assembled):
            log.info("All positions have the same %s, so the dataset is 2D; --dim 3 keeps that axis", "xyz"[axis])
            return others
    return slice(None)


def _type_map(assembled: Sequence[Assembled], kinematic: list[int]) -> dict[float, int]:
    """A solver's type 3 is no wall unless the user says so. Types keep their numbers where they can."""
    found = sorted({kind for each in assembled for kind in np.unique(each.first.columns.get("type", [])).tolist()})
    for kind in set(kinematic) - set(found):
        raise InputError(f"--kinematic_types names {kind}, and the frames' types are {found or 'not given'}")
    types = {kind: int(kind) for kind in found if kind in range(PARTICLE_TYPES) and kind != KINEMATIC}
    types |= dict.fromkeys(kinematic, KINEMATIC)
    free = (number for number in count() if number != KINEMATIC and number not in types.values())
    types |= {kind: next(free) for kind in found if kind not in types}
    if max(types.values(), default=0) >= PARTICLE_TYPES:
        raise InputError(f"{assembled[0].name}: has more than {PARTICLE_TYPES - 1} types of moving particles")
    if found:
        told = ", ".join(f"{kind:g} is {'kinematic' if types[kind] == KINEMATIC else types[kind]}" for kind in found)
        log.info("Particle types: %s.%s", told, "" if kinematic else " Name any walls with --kinematic_types.")
    return types
