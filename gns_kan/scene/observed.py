"""An observed deposit, as points that fill it."""

from pathlib import Path

import numpy as np

from gns_kan.runtime.errors import InputError
from gns_kan.scene.points import read_points
from gns_kan.scene.scene import Scene
from gns_kan.scene.shapes import Polygon


def read_deposit(path: Path, scene: Scene, time: float, surface: bool) -> np.ndarray:
    """From a file of such points, or in 2D of points along its `surface`."""
    points, bounds = read_points(path, scene.metadata.dim).positions, np.array(scene.metadata.bounds)
    slack = 2 * scene.metadata.radius
    lower, upper = scene.metadata.wall_positions.T
    if ((points < lower - slack) | (points > upper + slack)).any():
        raise InputError(f"{path}: has points outside the bounds of {scene.path}; check their unit")
    if not surface:
        return points
    if scene.metadata.dim == 3:
        raise InputError(f"{path}: a surface is 2D only; give points that fill the deposit as --deposit")
    points, floor = points[np.argsort(points[:, 0], kind="stable")], bounds[1, 0]
    points = Polygon(np.concatenate([points, [[points[-1, 0], floor], [points[0, 0], floor]]])).sites(scene.spacing / 3)
    for obstacle in scene.obstacles:
        points = points[obstacle.distance(points, time) > 0]
    if not len(points):
        raise InputError(f"{path}: nothing lies under this surface")
    return points
