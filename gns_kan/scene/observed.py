"""An observed deposit, as points that fill it."""

from pathlib import Path

import numpy as np

from gns_kan.runtime.errors import InputError
from gns_kan.scene.points import read_coordinates
from gns_kan.scene.scene import Scene
from gns_kan.scene.shapes import Polygon


def read_deposit(path: Path, scene: Scene, time: float, surface: bool) -> np.ndarray:
    """[points, dim] that fill the deposit. The file has such points, or with `surface` a 2D profile of its top."""
    points = read_coordinates(path, scene.metadata)
    slack = 2 * scene.metadata.radius
    lower, upper = scene.metadata.wall_positions.T
    if ((points < lower - slack) | (points > upper + slack)).any():
        raise InputError(f"{path}: has points outside the bounds of {scene.path}; check their unit")
    if not surface:
        return points
    if scene.metadata.dim == 3:
        raise InputError(f"{path}: a surface is 2D only; give points that fill the deposit as --deposit")
    profile = points[np.argsort(points[:, 0], kind="stable")]
    floor = scene.metadata.bounds[1][0]
    base = [[profile[-1, 0], floor], [profile[0, 0], floor]]
    points = Polygon(np.concatenate([profile, base])).sites(scene.spacing / 3)
    for obstacle in scene.obstacles:
        points = points[obstacle.distance(points, time) > 0]
    if not len(points):
        raise InputError(f"{path}: nothing lies under this surface")
    return points
