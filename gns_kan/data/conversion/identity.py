"""Which row of a frame is which particle, by the column of ids that the particles' motion bears out."""

from dataclasses import replace

import numpy as np

from gns_kan.data.conversion.frame import Frame
from gns_kan.runtime.errors import InputError

ROWS = "rows"
"""Stands for the rows' own order, among the roles of the columns of ids."""


def is_id(role: str) -> bool:
    return role == "id" or role.startswith("id ")


def points_of(frame: Frame) -> np.ndarray:
    """[particles, 2 or 3]."""
    return np.stack([frame.columns[axis] for axis in "xyz" if axis in frame.columns], axis=1)


class Matcher:
    """Puts the rows of each frame of a run into the order of the frame before.

    A name does not tell an id from a row number or a cell's id. So every column that may be one is a candidate, for as
    long as it keeps its set of values. Where candidates disagree, that which moves the particles least abruptly stays.
    """

    def __init__(self) -> None:
        self.candidates: list[str] = []
        """Roles, the likeliest first."""
        self._ids: dict[str, np.ndarray] = {}
        self._points = self._expected = np.empty((0, 0))

    def matched(self, frame: Frame) -> tuple[Frame, bool]:
        """The frame with its rows in order, and whether it has the same particles as the one before."""
        points = points_of(frame)
        ids = {role: values for role, values in frame.columns.items() if is_id(role)}
        if "id" not in ids:
            ids = {ROWS: np.arange(len(points))} | ids
        orders = self._orders(ids) if points.shape == self._points.shape else {}
        same = bool(orders) and self.candidates[0] in orders
        order = self._best(orders, points) if same else self._start(ids, frame.name)
        self._ids = {role: ids[role][order] for role in self.candidates}
        points = points[order].astype(np.float64)
        self._expected = 2 * points - self._points if same else points
        self._points = points
        return replace(frame, columns={role: values[order] for role, values in frame.columns.items()}), same

    def _start(self, ids: dict[str, np.ndarray], name: str) -> np.ndarray:
        self.candidates = [role for role, values in ids.items() if len(np.unique(values)) == len(values)]
        if not self.candidates:
            values, counts = np.unique(ids["id"], return_counts=True)
            raise InputError(f"{name}: the id {values[counts > 1][0]:.15g} is given twice")
        return np.argsort(ids[self.candidates[0]])

    def _orders(self, ids: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The order of the rows by each candidate that has the same values as before."""
        orders = {}
        for role in filter(ids.__contains__, self.candidates):
            order = np.empty(len(ids[role]), dtype=np.int64)
            order[np.argsort(self._ids[role], kind="stable")] = np.argsort(ids[role], kind="stable")
            if np.array_equal(ids[role][order], self._ids[role]):
                orders[role] = order
        return orders

    def _best(self, orders: dict[str, np.ndarray], points: np.ndarray) -> np.ndarray:
        best = orders[self.candidates[0]]
        disputed = np.any([order != best for order in orders.values()], axis=0)

        def miss(order: np.ndarray) -> float:
            """The root keeps a few particles that wrap round a periodic box from deciding."""
            return np.sqrt(np.linalg.norm(points[order[disputed]] - self._expected[disputed], axis=1)).sum()

        best = min(orders.values(), key=miss)
        self.candidates = [role for role, order in orders.items() if np.array_equal(order, best)]
        return best
