"""Many scenes or parameter samples: their runouts, and the share of them that reaches each place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numba import njit
from tqdm import tqdm

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory
from gns_kan.evaluation.diagnostics import Runout, final_runout
from gns_kan.model.scoring import particles_per_batch
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.monitor import RolloutMonitor
from gns_kan.rollout.scene_rollout import SceneBatch, Values
from gns_kan.rollout.steps import inference_step
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.ranks import Ranks
from gns_kan.scene.scene import Scene

FORMAT_VERSION = 1
QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
MOST_CELLS = 1000
"""Along a side of the map."""

Member = tuple[Scene, Values]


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
            for (scene, values), outcome in zip(self.members, self.outcomes, strict=True)
        ]
        return {"format_version": FORMAT_VERSION, "quantiles": quantiles, "members": members}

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
        figure.colorbar(image, ax=left, shrink=0.8)
        values = [runout.value for runout in self.runouts()]
        right.hist(values, "auto", color="0.7")
        for quantile in np.quantile(values, QUANTILES[::2]) if values else []:
            right.axvline(quantile, color="black", linewidth=0.8)
        right.set(xlabel="$(L - L_0) / L_0$", ylabel="members", title="Runout: 5, 50 and 95 %")
        right.yaxis.set_major_locator(MaxNLocator(integer=True))
        return figure


def batches(simulator: Simulator, members: Sequence[Member], steps: int) -> Iterator[SceneBatch]:
    """The members in order, in batches of as many as are stepped together."""
    scenes = {id(scene): scene for scene, _ in members}.values()
    size = max(len(scene.initial_particles(steps).born) for scene in scenes)
    together = max(1, particles_per_batch(simulator) // size)
    for first in range(0, len(members), together):
        yield SceneBatch.of(simulator, members[first : first + together], steps)


def run_ensemble(simulator: Simulator, members: Sequence[Member], steps: int, ranks: Ranks) -> Ensemble:
    first = members[0][0]
    for scene, values in members:
        if _bounds_and_spacing(scene) != _bounds_and_spacing(first):
            raise InputError(f"{scene.path}: its bounds or spacing are not those of {first.path}, as one map needs")
        SceneBatch.of(simulator, [(scene, values)], steps)  # so that an impossible one is refused before the work
    grid = Map(first.metadata)

    def work(jobs: list[int]) -> list[Outcome]:
        with progress_bar("Ensemble", total=len(jobs) * steps) as bar:
            own_batches = batches(simulator, [members[job] for job in jobs], steps)
            return [outcome for batch in own_batches for outcome in _outcomes(batch, grid, bar)]

    outcomes: Any = ranks.map_balanced(work, [sum(map(len, scene.sites.values())) for scene, _ in members])
    return Ensemble(members, outcomes, grid)


def _bounds_and_spacing(scene: Scene) -> tuple[Any, ...]:
    return scene.metadata.bounds, scene.metadata.wall_positions.tolist(), scene.spacing


def _outcomes(batch: SceneBatch, grid: Map, bar: "tqdm[Any]") -> list[Outcome]:
    start = batch.start()
    metadata = batch.scenes[0].metadata
    scene_of_particle = batch.batch.cpu().numpy()
    rows = [slice(*np.searchsorted(scene_of_particle, [index, index + 1])) for index in range(len(batch.scenes))]
    moving = [start.moving[own] for own in rows]
    starts = [
        Trajectory(
            start.name,
            start.positions[:, own],
            start.particle_types[own],
            start.material[own],
            None if start.mass is None else start.mass[own],
        )
        for own in rows
    ]
    monitors = [RolloutMonitor((), frames, metadata, batch.simulator.calibration) for frames in starts]
    reached = np.zeros((len(rows), *grid.shape), dtype=bool)
    for number, block in enumerate(batch.blocks(inference_step(batch.simulator))):
        frames = block["positions"].cpu().numpy()
        for index, monitor in enumerate(monitors):
            own_frames = np.ascontiguousarray(frames[:, rows[index]])
            grid.mark(reached[index], own_frames, moving[index])
            if number:
                monitor.see(own_frames)
                bar.update(len(frames))
    outcomes = []
    for index, monitor in enumerate(monitors):
        first = starts[index].positions[0][moving[index]]
        runout = final_runout(first, frames[-1, rows[index]][moving[index]], metadata)
        outcomes.append(Outcome(runout, np.packbits(reached[index]), monitor.notes().warnings))
    return outcomes
