"""Following particles that have no ids, once they come and go and their rows no longer tell them apart."""

from collections.abc import Mapping

import numpy as np

from gns_kan.data.spacing import point_tree

NEW = -1
"""In place of the earlier row of a particle that has just come."""
MARKS = "radius", "diameter", "type"
"""Columns in which a particle never changes."""
MOST_LOST = 0.02
"""The share of the particles that may seem to go while as many others seem to come."""


def follow(
    expected: np.ndarray, before: Mapping[str, np.ndarray], points: np.ndarray, now: Mapping[str, np.ndarray]
) -> np.ndarray | None:
    """[particles]: for each of the `points`, its row among the earlier particles, or `NEW`. None if that is unclear.

    `expected` is where the earlier ones were heading, and `before` and `now` are the two frames' columns. A particle
    is the one of its size and type that is over twice as near to that place as any other, and the same holds back.
    """
    kinds = np.zeros(len(expected) + len(points), dtype=np.int64)
    for role in filter(now.__contains__, MARKS):
        values = np.unique(np.concatenate([before[role], now[role]]), return_inverse=True)[1]
        kinds = np.unique(kinds * len(kinds) + values, return_inverse=True)[1]
    places = np.concatenate([expected, points])
    apart = 4 * np.ptp(places, axis=0).sum() + 1  # further than any two of one kind are
    earlier, later = np.split(np.column_stack([places, apart * kinds]), [len(expected)])
    backward = _clearly_nearest(later, earlier, apart)
    forward = _clearly_nearest(earlier, later, apart)
    rows = np.where(forward[backward] == np.arange(len(points)), backward, NEW)
    found = np.count_nonzero(rows > NEW)
    fewer = min(len(expected), len(points))
    is_unclear = fewer - found > max(3, MOST_LOST * fewer) and _come_among_those_that_go(earlier, later, rows, apart)
    return None if is_unclear else rows


def _clearly_nearest(points: np.ndarray, others: np.ndarray, apart: float) -> np.ndarray:
    distances, nearest = point_tree(others, np.zeros(others.shape[1])).query(points, 2, distance_upper_bound=apart / 2)
    return np.where(distances[:, 0] < distances[:, 1] / 2, nearest[:, 0], NEW)


def _come_among_those_that_go(earlier: np.ndarray, later: np.ndarray, rows: np.ndarray, apart: float) -> bool:
    """Then they are the same particles, whose paths were lost. True ones come and go in different places."""
    gone = np.delete(earlier, rows[rows > NEW], axis=0)
    no_box = np.zeros(later.shape[1])
    _, nearest = point_tree(later, no_box).query(gone, 4, distance_upper_bound=apart / 2)
    is_new = np.append(rows == NEW, False)  # which the tree gives for no neighbour
    among = is_new[nearest].any(axis=1)
    return bool(among.sum() > max(3, MOST_LOST * len(earlier)) or not (rows > NEW).any())
