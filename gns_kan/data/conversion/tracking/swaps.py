"""Finding the frame at which particles trade places, as they seem to when a solver reorders its rows."""

from itertools import chain
from typing import Any

import numpy as np

from gns_kan.data.spacing import nearest_distance, point_tree
from gns_kan.data.statistics import nearest_image
from gns_kan.data.stored import StoredFrames


def first_swap(positions: np.ndarray | StoredFrames, box: np.ndarray) -> tuple[int, int] | None:
    """The first frame in which particles have traded places, and how many. `box` [dim] has each axis's period, or 0.

    Such particles leave their paths for one step, and each lands just where another of them was heading.
    Collisions change a velocity for good, and a particle that wraps round a box takes no other's place.
    """
    if positions.shape[1] < 2:
        return None
    frames = (points.astype(np.float64, copy=False) for points in positions)
    last = next(frames)
    points = next(frames)
    step = nearest_image(points - last, box)
    before = None
    spacing = 0.0
    for frame, following in enumerate(chain(frames, [None]), start=1):
        after = None if following is None else nearest_image(following - points, box)
        known = [values for values in (step, before, after) if values is not None]
        absent = np.isnan(sum(values[:, 0] for values in known))
        rows = np.flatnonzero(~absent) if absent.any() else None
        if rows is None or len(rows) > 1:
            own = [_of_rows(values, rows) for values in (last, points, step, before, after)]
            if not spacing or (rows is not None and frame % 16 == 0):
                spacing = nearest_distance(own[0])
            if count := _traded(own[0], own[1], own[2], own[3], own[4], spacing, box):
                return frame, count
        if following is not None and after is not None:
            last = points
            points = following
            before = step
            step = after
    return None


def _of_rows(values: Any, rows: np.ndarray | None) -> Any:
    return values if values is None or rows is None else values.take(rows, axis=0)


def _traded(
    last: np.ndarray,
    points: np.ndarray,
    step: np.ndarray,
    before: np.ndarray | None,
    after: np.ndarray | None,
    spacing: float,
    box: np.ndarray,
) -> int:
    """In the `step` from `last` to `points`, which has a step `before` and `after` it unless it is at an end."""
    if before is not None and np.abs(step - before).max() < 0.17 * spacing:  # under 0.3 in length, even in 3D
        return 0
    is_first = before is None
    if before is None:
        before = np.broadcast_to(step.mean(axis=0), step.shape)  # the drift of the whole, which no order changes
    after = before if after is None else after
    for usual in (before, after) if is_first else (before,):
        if count := _swapped(points, step - usual, step - after, spacing, box):
            return count
    return _shuffled(last, points, before, step, after, spacing)


def _swapped(points: np.ndarray, jump: np.ndarray, back: np.ndarray, spacing: float, box: np.ndarray) -> int:
    """`jump` and `back` [particles, dim] are by how much the step to `points` differs from the last and the next."""
    size = np.sqrt(np.einsum("pd,pd->p", jump, jump))
    jumped = (size > 0.3 * spacing) & (np.einsum("pd,pd->p", jump, back) > 0.5 * size**2)
    if jumped.sum() < 2:
        return 0
    tree = point_tree(points, box)
    heading = points - jump
    usual_error = np.median(tree.query(heading[:: len(points) // 1000 + 1])[0])
    jumped &= size > 8 * usual_error
    distances, nearest = tree.query(heading[jumped], 2)
    replaced = jumped[nearest[:, 0]] & (distances[:, 0] < 0.25 * np.minimum(distances[:, 1], size[jumped]))
    return int(jumped.sum()) if replaced.sum() > max(1, jumped.sum() / 2) else 0


def _shuffled(
    last: np.ndarray, points: np.ndarray, before: np.ndarray, step: np.ndarray, after: np.ndarray, spacing: float
) -> int:
    """Where paths are too rough to follow: most particles take one far longer `step`, and the whole keeps its shape."""
    if (spread := _spread(step)) <= spacing:
        return 0
    if spread < 2.5 * (usual := max(_spread(before), _spread(after))):
        return 0
    if _spread(np.sort(points, axis=0) - np.sort(last, axis=0)) > 0.2 * spread:
        return 0
    return int((np.linalg.norm(step - step.mean(axis=0), axis=1) > usual).sum())


def _spread(steps: np.ndarray) -> float:
    """The median length of `steps` [particles, dim], with their drift taken off."""
    sample = steps[:: len(steps) // 1000 + 1]
    return float(np.median(np.linalg.norm(sample - sample.mean(axis=0), axis=1)))
