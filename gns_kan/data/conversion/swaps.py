"""Finding the frame at which particles trade places, as they seem to when a solver reorders its rows."""

import numpy as np

from gns_kan.data.spacing import nearest_distance, point_tree
from gns_kan.data.statistics import nearest_image
from gns_kan.data.trajectory import Trajectory


def first_swap(trajectory: Trajectory, box: np.ndarray) -> tuple[int, int] | None:
    """The first frame in which particles have traded places, and how many. `box` [dim] has each axis's period, or 0.

    Such particles leave their paths for one step, and each lands just where another of them was heading.
    Collisions change a velocity for good, and a particle that wraps round a box takes no other's place.
    """
    positions = trajectory.positions
    if positions.shape[1] < 2:
        return None
    spacing = nearest_distance(positions[0])
    points = positions[1].astype(np.float64)
    step = nearest_image(points - positions[0], box)
    before = np.broadcast_to(step.mean(axis=0), step.shape)  # the drift of the whole, which no order changes
    for frame in range(1, len(positions)):
        following = positions[frame + 1].astype(np.float64) if frame + 1 < len(positions) else None
        after = before if following is None else nearest_image(following - points, box)
        # The first step has none before it to go by, so the one after it is tried too.
        for usual in (before, after) if frame == 1 else (before,):
            if count := _swapped(points, step - usual, step - after, spacing, box):
                return frame, count
        if count := _shuffled(trajectory, frame, before, step, after, spacing):
            return frame, count
        if following is not None:
            points = following
            before = step
            step = after
    return None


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
    trajectory: Trajectory, frame: int, before: np.ndarray, step: np.ndarray, after: np.ndarray, spacing: float
) -> int:
    """Where paths are too rough to follow: most particles take one far longer `step`, and the whole keeps its shape."""
    if (spread := _spread(step)) <= spacing:
        return 0
    if spread < 2.5 * (usual := max(_spread(before), _spread(after))):
        return 0
    last, now = np.sort(trajectory.positions[frame - 1 : frame + 1], axis=1)
    if _spread(now - last) > 0.2 * spread:
        return 0
    return int((np.linalg.norm(step - step.mean(axis=0), axis=1) > usual).sum())


def _spread(steps: np.ndarray) -> float:
    """The median length of `steps` [particles, dim], with their drift taken off."""
    sample = steps[:: len(steps) // 1000 + 1]
    return float(np.median(np.linalg.norm(sample - sample.mean(axis=0), axis=1)))
