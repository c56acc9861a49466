"""PLY files, ASCII or binary, through trimesh. A file is one frame, and its vertices are the particles."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from gns_kan.data.conversion.tables.table import Columns, CutShort, Table
from gns_kan.runtime.errors import InputError, first_line


def read_ply(path: Path) -> Iterator[Table]:
    yield Table(columns=partial(_read_vertices, path))


def _read_vertices(path: Path) -> Columns:
    from trimesh.exchange.ply import load_ply  # which takes a while

    try:
        with path.open("rb") as file:
            loaded = load_ply(file, fix_texture=False, skip_materials=True)
    except (ValueError, LookupError, TypeError) as error:
        if "unexpected length" in str(error):
            raise CutShort(f"{path}: is cut short, or longer than its header says") from None
        raise InputError(f"{path}: cannot be read as PLY with vertices x, y and z: {first_line(error)}") from None
    elements = loaded["metadata"]["_ply_raw"]  # where trimesh keeps every property as the file has it
    if "vertex" not in elements:
        raise InputError(f"{path}: has no vertices, only the elements {list(elements)}")
    vertices = elements["vertex"]
    count = vertices["length"]
    if count == 0:
        return {heading: np.empty(0) for heading in vertices["properties"]}
    data = vertices["data"]  # a structured array from a binary file, and a dictionary from an ASCII one
    if isinstance(data, dict):
        _check_ascii_rows(path, data, list(vertices["properties"]), count)
    return {heading: _plain_array(data[heading]) for heading in vertices["properties"]}


def _check_ascii_rows(path: Path, data: dict[str, np.ndarray], headings: list[str], count: int) -> None:
    """trimesh goes on with the rows that it finds. Where their lengths differ, it gives arrays of arrays."""
    found = len(data.get("x", ()))
    if found and any(values.dtype.hasobject and not np.size(values[-1]) for values in data.values()):
        found -= 1
    if found < count:
        raise CutShort(f"{path}: is cut short, after {found} of {count} vertices")
    for heading in headings:
        if heading not in data or data[heading].dtype.hasobject:
            raise InputError(f"{path}: the vertices lack {heading}, or differ in how many values they have for it")


def _plain_array(values: np.ndarray) -> np.ndarray:
    """[particles] or [particles, components], in this machine's byte order."""
    if values.dtype.names:  # a list, as its length and its items
        values = values[values.dtype.names[1]]
    if values.shape[1:] == (1,):
        values = values[:, 0]
    return values.astype(values.dtype.newbyteorder("="))
