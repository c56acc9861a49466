"""Many scenes or parameter samples: their runouts and other answers, and the share of them that reaches each place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numba import njit

from gns_kan.answers.familiarity import warnings_of
from gns_kan.answers.observer import Observer
from gns_kan.data.metadata import Metadata
from gns_kan.evaluation.diagnostics import Runout, final_runout
from gns_kan.model.scaling import at_scale
from gns_kan.model.simulator import Simulator
from gns_kan.pictures.outlines import section
from gns_kan.rollout.members import Member, map_members, member_frames
from gns_kan.rollout.monitor import RolloutMonitor
from gns_kan.rollout.scene_parameters import checked_values
from gns_kan.rollout.scene_rollout import SceneBatch
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import with_progress
from gns_kan.runtime.ranks import Ranks
from gns_kan.scene.scene import Scene

FORMAT_VERSION = 1
QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
MOST_CELLS = 1000
"""Along a side of the map."""


class Map:
    """A grid over the bounds, with cells of about a radius; in 3D it is seen from above."""

    def __init__(self, metadata: Metadata) -> None:
        self.axes = [axis for axis in range(metadata.dim) if metadata.dim == 2 or axis != metadata.down[0]]
        self.lower, upper = np.array(metadata.bounds)[self.axes].T
        self.open = np.isinf(metadata.wall_positions)[self.axes]
        self.shape = np.clip(np.round((upper - self.lower) / metadata.radius), 1, MOST_CELLS).astype(int)
        self.cell = (upper - self.lower) / self.shape
        self.edges = [self.lower[k] + self.cell[k] * np.arange(self.shape[k] + 1) for k in range(2)]

    def mark(self, reached: np.ndarray, frames: np.ndarray, moving: np.ndarray) -> None:
        """Set the cells of `reached` that hold a `moving` particle in any of the `frames` [frames, particles, dim].

        Particles that are NaN or beyond an open side are skipped.
        """
        least = np.where(self.open[:, 0], 0, -np.inf)
        most = np.where(self.open[:, 1], self.shape, np.inf)
        axes = zip(self.axes, self.lower, self.cell, least, most, strict=True)
        _mark(reached, frames, moving, *axes)


@njit(cache=True, nogil=True, error_model="numpy")
def _mark(reached: Any, frames: Any, moving: Any, first_axis: Any, second_axis: Any) -> None:
    for frame in frames:
        for particle in range(len(moving)):
            row = _cell(frame[particle, first_axis[0]], first_axis, reached.shape[0])
            column = _cell(frame[particle, second_axis[0]], second_axis, reached.shape[1])
            if moving[particle] and row >= 0 and column >= 0:
                reached[row, column] = True


@njit(inline="always")
def _cell(coordinate: float, axis: Any, cells: int) -> int:
    """The index along one axis of the map, or -1 for a coordinate that does not count."""
    _, lower, size, least, most = axis
    place = (coordinate - lower) / size
    return int(min(max(place, 0), cells - 1)) if least <= place < most else -1


class Outcome(NamedTuple):
    runout: Runout | None
    reached: np.ndarray
    """Packed bits, one for each cell of the map."""
    warnings: list[str]
    answers: dict[str, float]
    """As in `Answers.summary`."""


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[Member]
    outcomes: Sequence[Outcome]
    map: Map

    def probability(self) -> np.ndarray:
        """[cells, cells]: the share of members in which a particle was there at any frame."""
        cells = self.map.shape.prod()
        counts = sum(np.unpackbits(outcome.reached, count=cells).astype(int) for outcome in self.outcomes)
        return np.reshape(counts, self.map.shape) / len(self.outcomes)

    def runouts(self) -> list[Runout]:
        return [outcome.runout for outcome in self.outcomes if outcome.runout]

    def answer_quantiles(self) -> dict[str, dict[str, float | None]]:
        """A flow that never arrives counts as the latest, so a quantile may be None. Other gaps are left out."""
        found = {}
        for name in self.outcomes[0].answers:
            values = np.array([outcome.answers.get(name, np.nan) for outcome in self.outcomes])
            if name.endswith(".arrival_time"):
                quantiles = np.quantile(np.nan_to_num(values, nan=np.inf), QUANTILES, method="nearest")
            else:
                values = values[~np.isnan(values)]
                quantiles = np.quantile(values, QUANTILES) if len(values) else np.full(len(QUANTILES), np.nan)
            found[name] = dict(zip(map(str, QUANTILES), map(_plain, quantiles), strict=True))
        return found

    def to_json(self) -> dict[str, Any]:
        columns = {"runout": "value", "lowest": "lowest", "highest": "highest"}
        runouts = self.runouts()
        comparable = columns if len({runout.axis for runout in runouts}) == 1 else {"runout": "value"}
        quantiles = {}
        for name, field in comparable.items() if runouts else ():
            values = np.quantile([getattr(runout, field) for runout in runouts], QUANTILES)
            quantiles[name] = dict(zip(map(str, QUANTILES), values, strict=True))
        members = [
            {"scene": str(scene.path), "values": dict(values), "warnings": outcome.warnings}
            | {"axis": outcome.runout and "xyz"[outcome.runout.axis]}
            | {name: outcome.runout and getattr(outcome.runout, field) for name, field in columns.items()}
            | {"answers": {name: _plain(value) for name, value in outcome.answers.items()}}
            for (scene, values), outcome in zip(self.members, self.outcomes, strict=True)
        ]
        return {
            "format_version": FORMAT_VERSION,
            "quantiles": quantiles,
            "answers": self.answer_quantiles(),
            "members": members,
        }

    def figure(self) -> Figure:
        figure = Figure(figsize=(10.5, 4), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=[2, 1])
        image = left.pcolormesh(
            *self.map.edges, np.ma.masked_equal(self.probability().T, 0), cmap="YlOrRd", vmin=0, vmax=1
        )
        names = ["xyz"[axis] for axis in self.map.axes]
        left.set(aspect="equal", xlabel=names[0], ylabel=names[1], title="Probability of being reached")
        scene = self.members[0][0]
        for part in scene.parts:
            if part.role == "obstacle" or (part.solid and scene.metadata.dim == 2):
                left.plot(*scene.sites[part.name][:, self.map.axes].T, ".", color="0.3", markersize=2)
        if scene.metadata.has_solids:
            self._draw_solids(left, scene)
        figure.colorbar(image, ax=left, shrink=0.8)
        values = [runout.value for runout in self.runouts()]
        label = "$(L - L_0) / L_0$"
        if scene.metadata.scalable and scene.closed:
            values = [outcome.answers["travel"] for outcome in self.outcomes]
            label = "travel of the front [m]"
        right.hist(values, "auto", color="0.7")
        for quantile in np.quantile(values, QUANTILES[::2]) if values else []:
            right.axvline(quantile, color="black", linewidth=0.8)
        right.set(xlabel=label, ylabel="members", title="Runout: 5, 50 and 95 %")
        right.yaxis.set_major_locator(MaxNLocator(integer=True))
        return figure

    def _draw_solids(self, axes: Any, scene: Scene) -> None:
        """Also narrows the picture to the flow."""
        reached = np.argwhere(self.probability())
        box = self.map.lower[:, None] + self.map.cell[:, None] * np.column_stack([reached.min(0), reached.max(0) + 1])
        box += 0.05 * np.ptp(box, axis=1).max() * np.array([-1, 1])
        if scene.metadata.dim == 2:
            axes.contourf(*section(scene.solids, box, [0, 1], scene.spacing), [-np.inf, 0], colors="0.78")
        axes.set(xlim=box[0], ylim=box[1])
        axes.ticklabel_format(useOffset=False, style="plain")
        axes.locator_params(nbins=5)


def _plain(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def run_ensemble(
    simulator: Simulator, members: Sequence[Member], steps: int, ranks: Ranks, until_rest: bool = False
) -> Ensemble:
    """With `until_rest`, `steps` is the limit."""
    first = members[0][0]
    simulator = at_scale(simulator, first.metadata)
    for scene, values in members:  # so that an impossible one is refused before the work
        if _bounds_and_spacing(scene) != _bounds_and_spacing(first):
            raise InputError(
                f"{scene.path}: its bounds or spacing are not those of {first.path}, as one map needs; "
                "give both scenes the same `bounds` and `spacing`"
            )
        checked_values(simulator, scene, values)
    grid = Map(first.metadata)

    def work(jobs: list[int]) -> list[Outcome]:
        """Members with like values go together, as they come to rest at about the same time."""
        order = sorted(jobs, key=lambda job: list(members[job][1].values()))
        of_batch = partial(_outcomes, grid=grid, until_rest=until_rest)
        outcomes = map_members(of_batch, simulator, [members[job] for job in order], steps, ranks.cores) if jobs else []
        by_job = dict(zip(order, with_progress("Ensemble", outcomes, len(jobs)), strict=True))
        return [by_job[job] for job in jobs]

    outcomes: Any = ranks.map_balanced(work, [sum(map(len, scene.sites.values())) for scene, _ in members])
    return Ensemble(members, outcomes, grid)


def _bounds_and_spacing(scene: Scene) -> tuple[Any, ...]:
    return scene.metadata.bounds, scene.metadata.wall_positions.tolist(), scene.spacing


def _outcomes(batch: SceneBatch, grid: Map, until_rest: bool) -> list[Outcome]:
    calibration = batch.simulator.calibration
    metadata = batch.scenes[0].metadata
    starts = [batch.start(index) for index in range(len(batch.scenes))]
    moving = [start.moving for start in starts]
    monitors = [RolloutMonitor((), start, metadata, calibration) for start in starts]
    observers = [Observer(scene, start, with_details=False) for scene, start in zip(batch.scenes, starts, strict=True)]
    reached = np.zeros((len(starts), *grid.shape), dtype=bool)
    for index, number, fields in member_frames(batch, until_rest, to_host=True):
        frame = {name: values.cpu().numpy() for name, values in fields.items()}
        grid.mark(reached[index], frame["positions"][None], moving[index])
        if number:
            monitors[index].see(frame["positions"][None])
            observers[index].see(frame)
    outcomes = []
    for index, observer in enumerate(observers):
        answers = observer.answers()
        warnings = warnings_of(observer.scene, monitors[index], answers)
        runout = final_runout(observer.first, observer.last, metadata)
        outcomes.append(Outcome(runout, np.packbits(reached[index]), warnings, answers.summary()))
    return outcomes
