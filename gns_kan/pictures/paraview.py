"""A series for ParaView: a VTU file for each frame, and a PVD file that lists them with their times."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from pyevtk.vtk import VtkFile, VtkUnstructuredGrid, VtkVertex

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import nearest_image
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.files import naming_full_disk
from gns_kan.runtime.progress import progress_bar


def write_series(folder: Path, panels: Mapping[str, Trajectory], metadata: Metadata, step: int | None) -> None:
    """`model.pvd` and `truth.pvd`, of every `step`-th frame. Velocity is per unit of `dt`, or else per frame.

    The files are written in place, so `folder` should be a new one, such as one among staged results.
    """
    total = sum(len(trajectory.positions) for trajectory in panels.values())
    with naming_full_disk(folder), progress_bar("Writing VTU", total=total) as bar:
        folder.mkdir(parents=True)
        for name, trajectory in panels.items():
            _write_trajectory(folder, name.lower(), trajectory, metadata, step or 1, bar.update)


def series_files(folder: Path) -> list[Path]:
    """The files in `folder` that `write_series` writes, and none that a user has added."""
    return [file for file in folder.glob("*") if re.fullmatch(r"(model|truth)(\.pvd|_\d{6,}\.vtu)", file.name)]


def _write_trajectory(
    folder: Path, name: str, trajectory: Trajectory, metadata: Metadata, step: int, progress: Callable[[], object]
) -> None:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    listing = ElementTree.SubElement(root, "Collection")
    dt = metadata.frame_time
    last = trajectory.positions[0]
    displacement = np.zeros(last.shape)
    for frame in range(len(trajectory.positions)):
        now = trajectory.positions[frame]
        moved_to = now if frame else trajectory.positions[1]  # the first frame takes the velocity that follows it
        move = np.nan_to_num(nearest_image(moved_to.astype(float) - last, metadata.box))
        present = ~np.isnan(now[:, 0])  # some particles may come by an inlet, or leave
        if frame:
            displacement += move
        last = now
        if frame % step == 0 and present.any():
            point_data = {
                "velocity": _in_3d(move[present] / dt),
                "displacement": _in_3d(displacement[present]),
                "type": trajectory.particle_types[present, None].astype(np.int32),
            }
            point_data |= {field: values[frame][present] for field, values in trajectory.fields.items()}
            stem = f"{name}_{frame:06d}"
            _write_points(folder / stem, _in_3d(now[present]), point_data)
            ElementTree.SubElement(listing, "DataSet", timestep=f"{frame * dt:.12g}", file=f"{stem}.vtu")
        progress()
    ElementTree.ElementTree(root).write(folder / f"{name}.pvd", xml_declaration=True, encoding="utf-8")


def _write_points(stem: Path, points: np.ndarray, point_data: Mapping[str, np.ndarray]) -> None:
    """Write `stem`.vtu, with a vertex for each point. All arrays are [points, components].

    pyevtk's `pointsToVTK` would do, but it takes only arrays of one or three components.
    """
    count = len(points)
    indices = np.arange(count, dtype=np.int32)[:, None]
    cells: dict[str, np.ndarray] = {
        "connectivity": indices,
        "offsets": indices + 1,
        "types": np.full((count, 1), VtkVertex.tid, np.uint8),
    }
    sections: dict[str, Mapping[str, np.ndarray]] = {
        "Points": {"points": points},
        "Cells": cells,
        "PointData": point_data,
    }
    file = VtkFile(str(stem), VtkUnstructuredGrid)
    file.openGrid()
    file.openPiece(ncells=count, npoints=count)
    for section, arrays in sections.items():
        if section == "PointData":
            file.openData("Point", scalars="type", vectors="velocity")
        else:
            file.openElement(section)
        for name, array in arrays.items():
            file.addHeader(name, array.dtype.name, *array.shape)
        file.closeElement(section)
    file.closePiece()
    file.closeGrid()
    file.openAppendedData()
    for arrays in sections.values():
        for array in arrays.values():  # `appendData` would make a Python number of every value
            file.xml.stream.write(np.uint64(array.nbytes).tobytes())
            file.xml.stream.write(array.astype(array.dtype.name, copy=False).tobytes())  # in the machine's byte order
    file.save()


def _in_3d(vectors: np.ndarray) -> np.ndarray:
    """[points, dim] -> [points, 3]; in 2D the last component is 0."""
    return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1])))
