"""Frames in VTK files, and ParaView's lists of them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gns_kan.data.conversion.frame import Frame, pick_columns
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
    picked, clock = pick_columns(str(path), scalars, material), data.GetFieldData().GetArray("TimeValue")
    yield Frame(
        name=str(path),
        columns={role: scalars[name] for role, name in picked.items()},
        unused=tuple(name for name in arrays if name not in picked.values()),
        time=None if clock is None else clock.GetTuple1(0),
    )


def read_pvd(path: Path, material: Collection[str]) -> Iterator[Frame]:
    try:
        listed = [
            (float(each.attrib["timestep"]), each.attrib["file"]) for each in ElementTree.parse(path).iter("DataSet")
        ]
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: cannot be read as PVD: {error}") from None
    for number, (time, file) in enumerate(sorted(listed)):
        for frame in read_vtk(path.parent / file, material):
            yield replace(frame, number=number, time=time)
