"""A series for ParaView: a VTU file for each frame, and a PVD file that lists them with their times."""

import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from pyevtk.hl import pointsToVTK

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import nearest_image
from gns_kan.data.trajectory import Trajectory
from gns_kan.runtime.files import naming_full_disk
from gns_kan.runtime.progress import progress_bar


def write_series(folder: Path, panels: Mapping[str, Trajectory], metadata: Metadata, step: int | None) -> None:
    """`model.pvd` and `truth.pvd`, of every `step`-th frame. Velocity is per unit of `dt`, or else per frame.

    The files are written in place, so `folder` should be a new one, such as one among staged results.
    """
    total = sum(len(each.positions) for each in panels.values())
    with naming_full_disk(folder), progress_bar("Writing VTU", total=total) as bar:
        folder.mkdir(parents=True)
        for name, trajectory in ((name.lower(), each) for name, each in panels.items()):
            root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
            listing, dt = ElementTree.SubElement(root, "Collection"), metadata.frame_time
            last, displacement = trajectory.positions[0], np.zeros(trajectory.positions.shape[1:])
            for frame in range(len(trajectory.positions)):
                now = trajectory.positions[frame]
                # The first frame takes the velocity that follows it.
                move = nearest_image((now if frame else trajectory.positions[1]).astype(float) - last, metadata.box)
                move, there = np.nan_to_num(move), ~np.isnan(now[:, 0])  # some may come by an inlet, or leave
                last, displacement = now, displacement + move * bool(frame)
                if frame % (step or 1) == 0 and there.any():
                    data = {"velocity": _axes(move[there] / dt), "displacement": _axes(displacement[there])}
                    stem, types = f"{name}_{frame:06d}", {"type": trajectory.particle_types[there].astype(np.int32)}
                    pointsToVTK(str(folder / stem), *_axes(now[there]), data=data | types)
                    ElementTree.SubElement(listing, "DataSet", timestep=f"{frame * dt:.12g}", file=f"{stem}.vtu")
                bar.update()
            ElementTree.ElementTree(root).write(folder / f"{name}.pvd", xml_declaration=True, encoding="utf-8")


def series_files(folder: Path) -> list[Path]:
    """The files in `folder` that `write_series` writes, and none that a user has added."""
    return [file for file in folder.glob("*") if re.fullmatch(r"(model|truth)(\.pvd|_\d{6,}\.vtu)", file.name)]


def _axes(vectors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Three contiguous components; in 2D the last is 0."""
    return tuple(np.ascontiguousarray(np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1]))).T))
