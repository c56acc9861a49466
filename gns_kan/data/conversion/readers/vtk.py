"""Frames in VTK files, and ParaView's lists of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gns_kan.data.conversion.tables.table import CutShort, NoPositions, Table
from gns_kan.runtime.errors import InputError, needs_extra

TIME_NAMES = "TimeValue", "TIME", "Time", "time"
"""Of the field data that holds a file's time."""


def read_vtk(path: Path) -> Iterator[Table]:
    """Point arrays are columns. So are cell arrays, where each cell is one point."""
    data = _load(path)
    count = data.GetNumberOfPoints()
    columns = _arrays(data.GetPointData())
    is_mesh = count > 0 and data.GetNumberOfCells() > 0 and data.GetCell(0).GetCellDimension() > 0
    if count and not is_mesh and data.GetNumberOfCells() == count and data.GetMaxCellSize() == 1:
        cells = data.GetVerts() if hasattr(data, "GetVerts") else data.GetCells()
        cell_of_point = np.argsort(_to_numpy(cells.GetConnectivityArray()))
        columns = {name: values[cell_of_point] for name, values in _arrays(data.GetCellData()).items()} | columns
    points = _to_numpy(data.GetPoints().GetData()) if count else np.empty((0, 3))
    clocks = _arrays(data.GetFieldData())
    time = next((float(clocks[name].flat[0]) for name in TIME_NAMES if name in clocks), None)
    yield Table(columns=columns | dict(zip("xyz", points.T, strict=True)), time=time, is_mesh=is_mesh)


def _load(path: Path) -> Any:
    with needs_extra("vtk", f"{path}: reading VTK"):
        from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
        from vtkmodules.vtkIOLegacy import vtkDataSetReader
        from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

    complaints = vtkStringOutputWindow()  # VTK raises nothing, and goes on with what it has
    vtkOutputWindow.SetInstance(complaints)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    reader: Any = vtkXMLGenericDataObjectReader()
    if path.suffix.lower() == ".vtk":
        reader = vtkDataSetReader()
        reader.ReadAllScalarsOn()
        reader.ReadAllVectorsOn()
        reader.ReadAllTensorsOn()
    reader.SetFileName(str(path))
    reader.Update()
    data = reader.GetOutputDataObject(0)
    if data is not None and not data.IsA("vtkPointSet"):
        raise NoPositions(f"{path}: holds a grid, and no particles")
    if complaints.GetOutput() or data is None:
        cause = [*complaints.GetOutput().splitlines(), "", ""][1].partition("): ")[2]
        raise CutShort(f"{path}: cannot be read as VTK: {cause or 'it is damaged'}")
    return data


def _arrays(group: Any) -> dict[str, np.ndarray]:
    """Those of numbers."""
    found = (group.GetArray(index) for index in range(group.GetNumberOfArrays()))
    return {array.GetName(): _to_numpy(array) for array in found if array is not None}


def _to_numpy(array: Any) -> np.ndarray:
    from vtkmodules.util.numpy_support import vtk_to_numpy

    return vtk_to_numpy(array)


def listed_frames(path: Path) -> list[tuple[float, dict[str, Path]]]:
    """Of a .pvd file: each time, in order, with the file of each part. Of two entries for one, the later counts."""
    frames: dict[float, dict[str, Path]] = {}
    for entry in _parse(path).iter("DataSet"):
        try:
            parts = frames.setdefault(float(entry.attrib["timestep"]), {})
            parts[f"part {entry.get('group', '')}{entry.get('part', '0')}"] = path.parent / entry.attrib["file"]
        except (KeyError, ValueError):
            raise InputError(f"{path}: each DataSet needs a file, and a number as its timestep") from None
    if not frames:
        raise InputError(f"{path}: lists no files")
    return sorted(frames.items())


def listed_files(path: Path) -> Iterator[Path]:
    """The files that a .pvd, .pvtp or .pvtu file stands for, with theirs in turn. Other files list none."""
    if path.suffix.lower() in (".pvd", ".pvtp", ".pvtu") and path.is_file():
        for entry in _parse(path).iter():
            if name := entry.get("file") or entry.get("Source"):
                yield path.parent / name
                if path.suffix.lower() == ".pvd" and not name.lower().endswith(".pvd"):
                    yield from listed_files(path.parent / name)


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: cannot be read as {path.suffix[1:].upper()}: {error}") from None
