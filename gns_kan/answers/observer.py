"""Reading all the answers off a scene's frames as they go by."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gns_kan.answers.forces import Load, LoadRecorder
from gns_kan.answers.front import Front, find_front, front_along
from gns_kan.answers.gauges import Gauge, Reading
from gns_kan.answers.maps import MapRecorder, Maps
from gns_kan.data.statistics import nearest_image
from gns_kan.data.stress import STRESS
from gns_kan.data.trajectory import Trajectory
from gns_kan.scene.scene import Scene

TRACKED = 5000
"""The front's path over time is that of at most about so many particles."""


@dataclass(frozen=True)
class Details:
    """What only a report needs."""

    maps: Maps
    front_travel: np.ndarray
    """[frames]."""
    first: np.ndarray
    """[particles, dim]: the positions at time 0."""
    last: np.ndarray
    peak_speeds: np.ndarray
    """[particles]."""


@dataclass(frozen=True)
class Answers:
    """In the scene's units. In 2D, forces and discharges are for a unit of width."""

    time: np.ndarray
    """[frames], from the first frame after time 0."""
    front: Front
    loads: dict[str, Load]
    gauges: dict[str, Reading]
    details: Details | None

    def summary(self) -> dict[str, float]:
        """Each answer that is one number, by the name that `invert` and `ensemble` know it by."""
        values = {"travel": self.front.travel}
        for name, record in (*self.loads.items(), *self.gauges.items()):
            values |= {f"{name}.{quantity}": float(value) for quantity, value in record.summary().items()}  # type: ignore[attr-defined]
        return values


class Observer:
    """`start` has the frame at time 0, and the solids as they are in this run."""

    def __init__(self, scene: Scene, start: Trajectory, with_details: bool = True) -> None:
        metadata = scene.metadata
        self.scene = scene
        self.moving = slice(None) if start.moving.all() else np.flatnonzero(start.moving)
        self.first = np.array(start.positions[0][self.moving], dtype=np.float64)
        self.last = self.first
        self.frames = 0
        self.box = metadata.box
        present = self.first[~np.isnan(self.first[:, 0])]
        self.gauges = {name: Gauge(place, metadata, present) for name, place in scene.gauges.items()}
        self.loads = None
        if start.solids:
            mass = (metadata.solver or {}).get("density", 1.0) * scene.spacing**metadata.dim
            masses = mass * (np.ones(len(self.first)) if start.mass is None else start.mass)
            self.loads = LoadRecorder(start.solids, metadata, masses if scene.closed else None, self.first)
        self.maps = MapRecorder(metadata, present) if with_details else None
        self.peak_moves = np.zeros(len(self.first))
        self.tracked: list[np.ndarray] = []

    def see(self, frame: Mapping[str, np.ndarray]) -> None:
        """The next frame: the positions and fields of all particles, and from the solver its forces."""
        points = np.asarray(frame["positions"][self.moving], dtype=np.float64)
        moves = nearest_image(points - self.last, self.box)
        self.last = points
        self.frames += 1
        if self.maps:
            self.peak_moves = np.fmax(self.peak_moves, np.einsum("ij,ij->i", moves, moves))
            self.tracked.append(points[:: len(points) // TRACKED + 1].copy())
        frame = {**frame, "positions": points}
        if not self.scene.closed:
            there = ~np.isnan(points[:, 0])
            points = points[there]
            moves = np.nan_to_num(moves[there])
            frame = {name: values[there] for name, values in frame.items() if name in ("positions", STRESS)}
        for gauge in self.gauges.values():
            gauge.see(points, moves)
        if self.maps:
            self.maps.see(points, moves)
        if self.loads and (STRESS in frame or "forces" in frame):
            self.loads.see(frame)

    def answers(self, direction: np.ndarray | None = None) -> Answers:
        """`direction` is that in which to measure the front, in place of the flow's own."""
        up = self.scene.metadata.down[0]
        front = Front(np.eye(self.first.shape[1])[int(up == 0)], np.nan, np.nan)
        travel = np.full(self.frames, np.nan)
        if self.scene.closed:
            front = find_front(self.first, self.last, up, direction)
        details = None
        if self.maps:
            if self.scene.closed:
                before = front_along(self.first[:: len(self.first) // TRACKED + 1], front.direction)
                travel = front_along(np.stack(self.tracked), front.direction) - before
            details = Details(self.maps.maps(), travel, self.first, self.last, np.sqrt(self.peak_moves) / self.scene.dt)
        return Answers(
            time=self.scene.dt * np.arange(1, self.frames + 1),
            front=front,
            loads=self.loads.loads() if self.loads and self.loads.sums else {},
            gauges={name: gauge.reading() for name, gauge in self.gauges.items()},
            details=details,
        )
