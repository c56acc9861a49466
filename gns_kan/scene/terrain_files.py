"""Terrain from a file: a profile, XYZ points, an ESRI ASCII grid, a GeoTIFF, or a mesh."""

import logging
import warnings
from pathlib import Path

import numpy as np
from scipy.spatial import QhullError

from gns_kan.data.metadata import Metadata
from gns_kan.runtime.errors import InputError, first_line
from gns_kan.scene import meshes
from gns_kan.scene.points import read_coordinates
from gns_kan.scene.terrain import Profile, Raster, Terrain, Triangles, without_gaps

log = logging.getLogger(__name__)

RASTER_DRIVERS = {".asc": "AAIGrid", ".grd": "AAIGrid", ".tif": "GTiff", ".tiff": "GTiff"}
MOST_CELLS = 100_000_000


def read_terrain(path: Path, metadata: Metadata) -> Terrain:
    dim = metadata.dim
    up = metadata.down[0]
    suffix = path.suffix.lower()
    if suffix in (*RASTER_DRIVERS, *meshes.SUFFIXES) and dim == 2:
        raise InputError(f"{path}: is 3D terrain, and the model is 2D; give a profile, or take a 3D model")
    if suffix in RASTER_DRIVERS:
        return _read_raster(path, up)
    if suffix in meshes.SUFFIXES:
        points = meshes.top_points(meshes.read_mesh(path), up)
    else:
        points = read_coordinates(path, metadata)
    try:
        return Profile(points, up, dim) if dim == 2 else _as_raster(points, up) or Triangles(points, up)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (QhullError, ValueError):
        raise InputError(f"{path}: its points span no area") from None


def _as_raster(points: np.ndarray, up: int) -> Raster | None:
    """If the points are all the nodes of a regular grid, as those that a GIS exports are."""
    plan = np.delete(points, up, axis=1)
    (along_x, rows), (along_y, columns) = (np.unique(values, return_inverse=True) for values in plan.T)
    if min(len(along_x), len(along_y)) < 3 or len(along_x) * len(along_y) != len(points):
        return None
    steps = np.diff(along_x), np.diff(along_y)
    heights = np.full((len(along_x), len(along_y)), np.nan)
    heights[rows, columns] = points[:, up]
    if np.isnan(heights).any() or any(np.ptp(step) > 0.02 * step.mean() for step in steps):
        return None
    return Raster(plan.min(axis=0), np.array([step.mean() for step in steps]), heights, up)


def _read_raster(path: Path, up: int) -> Raster:
    import rasterio  # which takes a while

    driver = RASTER_DRIVERS[path.suffix.lower()]
    try:
        # Some formats refer to other files or to the network. So the driver is named, and no address is allowed.
        with (
            rasterio.Env(AAIGRID_DATATYPE="Float64", CPL_VSIL_CURL_ALLOWED_FILENAME="none"),
            warnings.catch_warnings(action="ignore"),
            rasterio.open(path.absolute(), driver=driver) as file,
        ):
            grid = file.transform
            crs = file.crs
            if file.width * file.height > MOST_CELLS:
                raise InputError(f"{path}: has over {MOST_CELLS:,} cells; cut out the area of the flow")
            if file.count != 1 or min(file.shape) < 2:
                raise InputError(f"{path}: has {file.count} bands of {file.shape} cells, expected one of heights")
            heights = file.read(1, masked=True, out_dtype="float64").filled(np.nan) * file.scales[0] + file.offsets[0]
    except rasterio.errors.RasterioError as error:
        raise InputError(f"{path}: cannot be read as a grid: {first_line(error.__cause__ or error)}") from None
    if grid.is_identity or grid.b or grid.d:
        raise InputError(f"{path}: has no place on a map, or is turned; save it with north up")
    if crs and (crs.is_geographic or (crs.is_projected and crs.linear_units_factor[1] != 1)):
        raise InputError(f"{path}: its coordinates are not in metres; project it, as to UTM")
    heights[~np.isfinite(heights)] = np.nan
    if (gaps := np.isnan(heights).mean()) == 1:
        raise InputError(f"{path}: has no heights")
    if gaps:
        log.info("%s: %.2g %% of its cells have no data, and take the height of the nearest that has", path, 100 * gaps)
    step = np.array([grid.a, grid.e])
    ends = np.array([grid.c, grid.f]) + step * np.array([[0.5, 0.5], np.array(heights.T.shape) - 0.5])
    heights = np.flip(without_gaps(heights).T, tuple(np.flatnonzero(step < 0)))
    raster = Raster(ends.min(axis=0), np.abs(step), heights, up)
    raster.crs = crs.to_wkt() if crs else None
    return raster
