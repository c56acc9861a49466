"""Frames in VTK files, and ParaView's lists of them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gns_kan.data.conversion.frame import Frame, pick_columns, table_frame
from gns_kan.runtime.errors import InputError, needs_extra


def read_vtk(path: Path, material: Collection[str]) -> Iterator[Frame]:
    with needs_extra("vtk", f"{path}: reading VTK"):
        from vtkmodules.util.numpy_support import vtk_to_numpy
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
    if complaints.GetOutput() or not hasattr(data, "GetPoints"):
        cause = [*complaints.GetOutput().splitlines(), "", "it holds no points"][1].partition("): ")[2]
        raise InputError(f"{path}: cannot be read as VTK: {cause or 'it is damaged, or holds no points'}")
    fields = data.GetPointData()
    found = (fields.GetArray(index) for index in range(fields.GetNumberOfArrays()))
    arrays = {array.GetName(): vtk_to_numpy(array) for array in found if array is not None}
    points = vtk_to_numpy(data.GetPoints().GetData()).T if data.GetNumberOfPoints() else [[]] * 3
    scalars = {name: array for name, array in arrays.items() if array.ndim == 1} | dict(zip("xyz", points, strict=True))
    groups = fields, data.GetCellData()
    headings = [group.GetArrayName(index) for group in groups for index in range(group.GetNumberOfArrays())]
    vectors = [name for name in material if name in arrays and name not in scalars]  # and tensors
    picked = pick_columns(str(path), scalars, [name for name in material if name not in vectors])
    picked |= {f"material {name}": name for name in vectors}
    frame = table_frame(str(path), headings, picked, arrays | scalars)
    clock = data.GetFieldData().GetArray("TimeValue")
    yield replace(frame, time=None if clock is None else clock.GetTuple1(0))


def read_pvd(path: Path, material: Collection[str]) -> Iterator[Frame]:
    listed = [(float(entry.attrib["timestep"]), entry.attrib["file"]) for entry in _parse(path).iter("DataSet")]
    for number, (time, file) in enumerate(sorted(listed)):
        for frame in read_vtk(path.parent / file, material):
            yield replace(frame, number=number, time=time)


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
