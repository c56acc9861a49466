"""HOOMD-blue's GSD trajectories, through the library gsd.

The box is centred on the origin and periodic along every axis. Positions stay wrapped into it, as the file has them,
and the count of crossings is the column `image`. Rows keep their order, and there are no ids.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gns_kan.data.conversion.tables.table import BoxAxis, Columns, Table
from gns_kan.data.formats.hdf5 import MOST_VALUES
from gns_kan.runtime.errors import InputError, first_line, needs_extra

if TYPE_CHECKING:
    from gsd.hoomd import Frame, HOOMDTrajectory

_OPTIONAL_COLUMNS = ("diameter", "charge", "body", "velocity", "orientation", "angmom", "moment_inertia", "image")
"""The library makes up defaults for these, so they are given only where the file has them."""


def read_gsd(path: Path) -> Iterator[Table]:
    with needs_extra("gsd", f"{path}: reading GSD"):
        import gsd.hoomd

    try:
        with gsd.hoomd.open(path, "r") as trajectory:
            for index in range(len(trajectory)):
                yield _read_frame(f"{path}, frame {index}", trajectory, index)
    except RuntimeError as error:
        raise InputError(f"{path}: cannot be read as GSD: {first_line(error).partition(': ')[0]}") from None


def _read_frame(name: str, trajectory: "HOOMDTrajectory", index: int) -> Table:
    def is_stored(chunk: str) -> bool:
        """What a frame leaves out is as in frame 0."""
        return trajectory.file.chunk_exists(index, chunk) or trajectory.file.chunk_exists(0, chunk)

    if trajectory.file.chunk_exists(index, "particles/N"):
        count = int(trajectory.file.read_chunk(index, "particles/N")[0])
        if count > MOST_VALUES // 3:
            raise InputError(f"{name}: {count:,} particles are past the limit of {MOST_VALUES // 3:,}")
    frame = trajectory[index]
    lengths = frame.configuration.box[:3].tolist()
    tilts = frame.configuration.box[3:]
    dim = 2 if frame.configuration.dimensions == 2 or lengths[2] == 0 else 3
    if tilts.any():
        raise InputError(f"{name}: the box is tilted, and only rectangular ones are modelled")
    box = None
    if is_stored("configuration/box"):
        box = tuple(BoxAxis(-length / 2, length / 2, periodic=True) for length in lengths[:dim])
    stored = [heading for heading in _OPTIONAL_COLUMNS if is_stored(f"particles/{heading}")]
    return Table(columns=partial(_columns, name, frame, dim, stored), step=int(frame.configuration.step), box=box)


def _columns(name: str, frame: "Frame", dim: int, stored: list[str]) -> Columns:
    particles = frame.particles
    if (particles.typeid >= len(particles.types)).any():
        raise InputError(f"{name}: a particle has typeid {particles.typeid.max()}, but the types are {particles.types}")
    positions = particles.position.reshape(-1, 3)
    columns = {axis: positions[:, index] for index, axis in enumerate("xyz"[:dim])}
    columns["type"] = np.array(particles.types, dtype=str)[particles.typeid]
    columns["mass"] = particles.mass  # HOOMD leaves it out where all are 1, whatever the diameters
    for heading in stored:
        columns[heading] = getattr(particles, heading)
    for key, values in frame.log.items():
        if key.startswith("particles/") and len(values) == particles.N:
            columns.setdefault(key.removeprefix("particles/"), values)
    return columns
