"""The shapes in a scene file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.metadata import Metadata
from gns_kan.runtime.errors import InputError
from gns_kan.scene.entries import Entry
from gns_kan.scene.meshes import Mesh, read_mesh
from gns_kan.scene.points import Points, read_points
from gns_kan.scene.shapes import Box, Line, Polygon, Shape, extend_past_walls, ground
from gns_kan.scene.terrain import Ground, Profile, Release, Terrain
from gns_kan.scene.terrain_files import read_terrain


class ShapeReader:
    """Reads each file once, however often its entry is read."""

    def __init__(self, metadata: Metadata, terrain_entries: Sequence[Entry]) -> None:
        self.metadata = metadata
        self.dim = metadata.dim
        self.up = metadata.down[0]
        self.features = metadata.material_names or []
        self._read: dict[int, Any] = {}
        self.terrains = [self._terrain(entry) for entry in terrain_entries]

    def points(self, entry: Entry) -> Points:
        return self._from_file(entry, lambda path: read_points(path, self.metadata, self.features))

    def shape(self, kind: str, entry: Entry, bounds: np.ndarray, solid: bool, velocity: np.ndarray) -> Shape:
        """Where a `solid` one lies on a wall, it goes on behind it."""
        if kind == "box":
            corners = entry.ranges(bounds).T
            return Box(np.where(velocity == 0, extend_past_walls(corners, bounds), corners) if solid else corners)
        if kind == "ball":
            fields = entry.fields(["centre", "center", "radius"], ["radius"])
            centre = fields.get("centre") or fields.get("center") or entry.refuse("centre is missing")
            return Line(np.tile(centre.vector(self.dim), (2, 1)), fields["radius"].number(0))
        if kind == "mesh":
            return self._from_file(entry, self._closed_mesh)
        if kind == "release":
            return self._release(entry, bounds)
        depth = None
        if self.dim == 3:  # a polygon or a profile is a section, and goes from wall to wall across it
            across = 1 if self.up == 2 else 2
            ends = extend_past_walls(bounds.T, bounds).T if solid and velocity[across] == 0 else bounds
            depth = across, ends[across, 0], ends[across, 1]
            bounds = np.delete(bounds, across, axis=0)
        if kind == "polygon":
            return Polygon(entry.points(2, 3), depth)
        terrain = self._terrain(entry)
        return ground(terrain.points, bounds, depth) if isinstance(terrain, Profile) else terrain

    def _terrain(self, entry: Entry) -> Terrain:
        if entry.is_text:
            return self._from_file(entry, lambda path: read_terrain(path, self.metadata))
        points = entry.points(2, 2)
        try:
            return Profile(points, self.up, self.dim)
        except InputError as error:
            entry.refuse(str(error))

    def _closed_mesh(self, path: Path) -> Mesh:
        if self.dim == 2:
            raise InputError(f"{path}: a mesh needs a 3D model; give a polygon")
        mesh = read_mesh(path)
        if not mesh.is_watertight:
            raise InputError(f"{path}: is not closed, so it has no inside; close it, or give it as `terrain`")
        return Mesh(mesh)

    def _release(self, entry: Entry, bounds: np.ndarray) -> Release:
        outline = "x" if self.dim == 2 else "polygon"
        fields = entry.fields([outline, "depth"], [outline, "depth"])
        area = Box(fields["x"].vector(2)[:, None]) if self.dim == 2 else Polygon(fields["polygon"].points(2, 3))
        release = Release(area, fields["depth"].number(0), Ground(self.terrains, self.up, bounds[self.up, 0]))
        if np.isnan(release.span()).any():
            fields[outline].refuse("it has no area")
        return release

    def _from_file(self, entry: Entry, read: Callable[[Path], Any]) -> Any:
        path = entry.file.parent / Path(entry.text()).expanduser()
        if not path.is_file():
            entry.refuse(f"{path}: no such file")
        if id(entry.node) not in self._read:
            try:
                self._read[id(entry.node)] = read(path)
            except InputError as error:
                entry.refuse(str(error))
        return self._read[id(entry.node)]
