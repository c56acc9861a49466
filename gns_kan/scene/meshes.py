"""Triangle meshes from STL and OBJ files, through trimesh: as an obstacle, or as terrain."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from gns_kan.runtime.errors import InputError, first_line
from gns_kan.scene.shapes import Shape

SUFFIXES = ".stl", ".obj"
MOST_BYTES = 2**30
SAMPLES = 40_000
"""Points on the surface, by which a large triangle is found too."""
CANDIDATES = 6


def read_mesh(path: Path) -> Any:
    import trimesh  # which takes a while

    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: expected a mesh, in {' or '.join(SUFFIXES)}")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path}: is over the limit of 1 GB; simplify the mesh")
    try:
        with path.open("rb") as file:
            loaded = trimesh.load_mesh(file, path.suffix.lower()[1:], skip_materials=True, process=False)
        mesh = trimesh.Trimesh(loaded.vertices, loaded.faces)  # which joins the vertices that coincide
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(f"{path}: cannot be read as a mesh: {first_line(error)}") from None
    if not len(mesh.faces) or not mesh.area > 0:
        raise InputError(f"{path}: holds no triangles")
    if mesh.is_watertight:
        mesh.fix_normals(multibody=True)
    return mesh


def top_points(mesh: Any, up: int) -> np.ndarray:
    """[points, 3] on the triangles that are seen from above, so many that a triangulation of them keeps their edges."""
    rise = mesh.face_normals[:, up]
    is_top = (rise if mesh.is_watertight else np.abs(rise)) > 1e-6
    corners = mesh.vertices[np.unique(mesh.faces[is_top])]
    if not is_top.any() or len(corners) > SAMPLES:
        return np.asarray(corners)
    return np.concatenate([corners, _on_surface(mesh, mesh.area_faces * is_top)[0]])


def _on_surface(mesh: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points, and the triangle of each."""
    from trimesh.sample import sample_surface

    return sample_surface(mesh, SAMPLES, face_weight=weights, seed=0)[:2]


class Mesh(Shape):
    """The inside of a closed mesh."""

    def __init__(self, mesh: Any) -> None:
        self.centre = mesh.bounds.mean(axis=0)  # survey coordinates would cost digits
        self.size = float(mesh.scale)
        self.corners = np.array(mesh.bounds)
        self.triangles = (np.asarray(mesh.triangles) - self.centre) / self.size
        self.face_normals = np.asarray(mesh.face_normals)
        points, faces = _on_surface(mesh, mesh.area_faces)
        self.faces = np.concatenate([faces, np.arange(len(self.triangles))])
        self.tree = KDTree((np.concatenate([points, mesh.triangles_center]) - self.centre) / self.size)

    def distance(self, points: np.ndarray) -> np.ndarray:
        from trimesh.triangles import closest_point

        points = (points - self.centre) / self.size
        faces = self.faces[self.tree.query(points, CANDIDATES, eps=0.02)[1]].reshape(-1)
        repeated = points.repeat(CANDIDATES, axis=0)
        offsets = repeated - closest_point(self.triangles[faces], repeated)
        lengths = np.linalg.norm(offsets, axis=1).reshape(-1, CANDIDATES)
        outward = (offsets * self.face_normals[faces]).sum(axis=1).reshape(-1, CANDIDATES)
        least = lengths.min(axis=1)
        # At an edge, the triangle that faces the point most squarely tells the side.
        outward[lengths > 1.02 * least[:, None] + 1e-12] = 0
        side = np.take_along_axis(outward, np.abs(outward).argmax(axis=1)[:, None], axis=1)[:, 0]
        return np.copysign(least, side) * self.size

    def span(self) -> np.ndarray:
        return self.corners.copy()
