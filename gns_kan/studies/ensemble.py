"""Many scenes or parameter samples: their runouts, and the share of them that reaches each place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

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

    def cells(self, points: np.ndarray) -> np.ndarray:
        """The flat index of each of the points [points, dim]. Those that are NaN or beyond an open side are skipped."""
        places = (points[~np.isnan(points[:, 0])][:, self.axes] - self.lower) // self.cell
        beyond = ((places < 0) & self.open[:, 0]) | ((places >= self.shape) & self.open[:, 1])
        places = places[~beyond.any(axis=1)]
        return np.ravel_multi_index(places.astype(int).T, self.shape.tolist(), mode="clip")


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
        counts = sum(np.unpackbits(each.reached, count=self.map.shape.prod()).astype(int) for each in self.outcomes)
        return np.reshape(counts, self.map.shape) / len(self.outcomes)

    def runouts(self) -> list[Runout]:
        return [each.runout for each in self.outcomes if each.runout]

    def to_json(self) -> dict[str, Any]:
        columns = {"runout": "value", "lowest": "lowest", "highest": "highest"}
        found = self.runouts()
        comparable = columns if len({each.axis for each in found}) == 1 else {"runout": "value"}
        quantiles = {
            name: dict(
                zip(map(str, QUANTILES), np.quantile([getattr(r, field) for r in found], QUANTILES), strict=True)
            )
            for name, field in (comparable.items() if found else ())
        }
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
        values = [each.value for each in self.runouts()]
        right.hist(values, "auto", color="0.7")
        for quantile in np.quantile(values, QUANTILES[::2]) if values else []:
            right.axvline(quantile, color="black", linewidth=0.8)
        right.set(xlabel="$(L - L_0) / L_0$", ylabel="members", title="Runout: 5, 50 and 95 %")
        right.yaxis.set_major_locator(MaxNLocator(integer=True))
        return figure


def batches(simulator: Simulator, members: Sequence[Member], steps: int) -> Iterator[SceneBatch]:
    """The members in order, as many to a course as are stepped together."""
    size = max(
        len(scene.initial_particles(steps).born) for scene in {id(scene): scene for scene, _ in members}.values()
    )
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
            courses = batches(simulator, [members[job] for job in jobs], steps)
            return [outcome for course in courses for outcome in _outcomes(course, grid, bar)]

    outcomes: Any = ranks.map_balanced(work, [sum(map(len, scene.sites.values())) for scene, _ in members])
    return Ensemble(members, outcomes, grid)


def _bounds_and_spacing(scene: Scene) -> tuple[Any, ...]:
    return scene.metadata.bounds, scene.metadata.wall_positions.tolist(), scene.spacing


def _outcomes(course: SceneBatch, grid: Map, bar: Any) -> list[Outcome]:
    start, metadata = course.start(), course.scenes[0].metadata
    batch = course.batch.cpu().numpy()
    rows = [np.flatnonzero(batch == index) for index in range(len(course.scenes))]
    moving = [own[start.moving[own]] for own in rows]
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
    watches = [RolloutMonitor((), each, metadata, course.simulator.calibration) for each in starts]
    reached = np.zeros((len(rows), grid.shape.prod()), dtype=bool)
    for number, fields in enumerate(course.frames(inference_step(course.simulator))):
        frame = fields["positions"].cpu().numpy()
        for index, watch in enumerate(watches):
            reached[index, grid.cells(frame[moving[index]])] = True
            if number:
                watch.see(frame[rows[index]])
                bar.update()
    return [
        Outcome(final_runout(start.positions[0][own], frame[own], metadata), np.packbits(cells), watch.notes().warnings)
        for own, cells, watch in zip(moving, reached, watches, strict=True)
    ]
