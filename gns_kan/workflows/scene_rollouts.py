"""Rolling out a new scene into its file, and writing its answers beside that."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from gns_kan.answers import tables
from gns_kan.answers.familiarity import warnings_of
from gns_kan.answers.observer import Observer
from gns_kan.data.stress import PRESSURE, STRESS, pressure_of
from gns_kan.evaluation.outcome import Tally, runouts
from gns_kan.model.opening import open_model
from gns_kan.model.settings import ModelSource
from gns_kan.pictures.scene_report import SceneReport, with_unit
from gns_kan.rollout.copying import on_host
from gns_kan.rollout.files import write_rollout
from gns_kan.rollout.monitor import Frame, RolloutMonitor, RolloutWarnings, warn
from gns_kan.rollout.scene_rollout import SceneBatch, frames_of, load_scene
from gns_kan.rollout.settings import NewScene, Output
from gns_kan.rollout.steps import Step
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.progress import with_progress
from gns_kan.runtime.settings import Hardware
from gns_kan.scene.scene import Scene
from gns_kan.workflows.rollout_output import RolloutOutput

log = logging.getLogger(__name__)


def write_scene(source: ModelSource, output: Output, hardware: Hardware, new: NewScene, held: ExitStack) -> None:
    assert new.scene
    with open_model(source, hardware) as model:
        ranks = model.ranks
        if ranks.size > 1 and not output.split_scene:
            raise InputError("one scene is work for one rank; pass --split_scene true to divide it")
        scene = load_scene(new.scene, model.simulator)
        batch = SceneBatch.of(model.simulator, [(scene, {})], frames_of(scene, new.steps, new.seconds))
        run = SceneRun(batch, until_rest=not (new.steps or new.seconds), with_solver=new.solver)
        log.info("%s", run.plan())
        name = output.output_filename or scene.path.stem
        path = output.path(name)
        answer_files = _answer_files(scene, path, run.sources) if run.observers else {}
        files = RolloutOutput(output, name, [path], held, is_scene=True, companions=list(answer_files.values()))
        with files.writing(model._replace(simulator=batch.simulator), hardware.precision) as new_step:
            frames = run.frames(new_step())
            if ranks.leader:
                error = run.write(files.staged(path), frames)
                for (kind, whose), file in answer_files.items():
                    _write_answers(files.staged(file), kind, whose, run.report())
            else:
                deque(frames, maxlen=0)  # each rank of a divided scene must take every step
    if not ranks.leader:
        return
    lines = [] if scene.metadata.scalable and scene.closed else [str(run.tally)]
    if scene.closed and not scene.metadata.scalable:
        lines += runouts(path)
    if run.observers:
        lines += run.report().lines()
    if new.solver and not scene.metadata.scalable:
        lines.append(f"MSE {error:.3e}")
    log.info("%s: %s", path, "\n  ".join(lines))
    warn(str(path), run.notes().warnings)
    if answer_files:
        log.info("Open the report: %s", answer_files["report", tables.MODEL])
    files.render()


class SceneRun:
    """One scene by the model, and if asked by the solver, frame beside frame. Each is observed as it goes."""

    def __init__(self, batch: SceneBatch, until_rest: bool, with_solver: bool) -> None:
        self.batch = batch
        self.scene = scene = batch.scenes[0]
        self.start = batch.start()
        self.until_rest = until_rest
        self.sources = [tables.MODEL, tables.SOLVER][: 1 + with_solver]
        self.rests = False
        self.tally = Tally(self.start.positions[0], self.start.moving)
        self.monitor = RolloutMonitor((), self.start, scene.metadata, batch.simulator.calibration)
        self.observers = {}
        if scene.metadata.has_solids or scene.gauges:
            self.observers[tables.MODEL] = Observer(scene, self.start)
            if with_solver:  # which has solids, and forces on them, even where the model has not
                self.observers[tables.SOLVER] = Observer(scene, replace(self.start, solids=scene.solids))
        self._solution: Iterator[Frame] | None = None
        if with_solver:
            from gns_kan.mpm.checking import solve  # whose kernels a model's rollout does not need

            self._solution = solve(scene, batch.steps, [field.name for field in batch.simulator.predicted_fields])
        self._solved: deque[Frame] = deque()
        self._report: SceneReport | None = None

    def plan(self) -> str:
        """What is about to be computed."""
        scene = self.scene
        length, time = ("m", "s") if scene.metadata.scalable else ("", "")
        duration = f"{self.batch.steps:,} frames, or {with_unit(self.batch.steps * scene.dt, time)}"
        text = f"{int(self.start.moving.sum()):,} particles, {with_unit(scene.spacing, length)} apart. "
        text += f"A frame is {with_unit(scene.dt, time)}. "
        text += (
            f"It runs until the flow rests, and for at most {duration}."
            if self.until_rest
            else f"It runs for {duration}."
        )
        if scene.chosen_axes:
            bounds = scene.metadata.bounds
            ranges = (
                f"{'xyz'[axis]} from {bounds[axis][0]:.7g} to {bounds[axis][1]:.7g}" for axis in scene.chosen_axes
            )
            text += f"\nThe scene reaches along {', and '.join(ranges)}; `bounds` can set that."
        return text

    def frames(self, step: Step) -> Iterator[Frame]:
        """The model's, after time 0. The solver's are kept until they are written."""
        blocks = on_host(self.batch.blocks(step), self.batch.simulator.device)
        next(blocks)
        self.monitor.blocks = self.tally.of(blocks)
        watches = {source: self.batch.rest_watch() for source in self.sources if self.until_rest}
        for watch in watches.values():
            watch.sees_rest(self.start.positions[0])
        for frame in self.monitor:
            by_source = {tables.MODEL: self._with_pressure(frame)}
            if self._solution:
                by_source[tables.SOLVER] = self._with_pressure(next(self._solution))
                self._solved.append(by_source[tables.SOLVER])
            for source, observer in self.observers.items():
                observer.see(by_source[source])
            yield by_source[tables.MODEL]
            resting = [watch.sees_rest(by_source[source]["positions"]) for source, watch in watches.items()]
            if resting and all(resting):
                self.rests = True
                return

    def write(self, path: Path, frames: Iterable[Frame]) -> float | None:
        """The rollout file. Returns the MSE against the solver, if that runs too."""
        return write_rollout(
            path,
            with_progress("Rollout", frames, self.batch.steps),
            self.start,
            self.batch.steps,
            self.scene.metadata,
            self._solved_frames() if self._solution else None,
            self.notes,
            lambda: tables.arrays(self.report().sources) if self.observers else {},
            may_end_early=self.until_rest,
        )

    def _solved_frames(self) -> Iterator[Frame]:
        """The solver's, as far as `frames` has got."""
        while self._solved:
            frame = self._solved.popleft()
            yield {name: values for name, values in frame.items() if name not in ("forces", "moments")}

    def _with_pressure(self, frame: Frame) -> Frame:
        has_stress = self.scene.metadata.has_solids and STRESS in frame
        return frame | {PRESSURE: pressure_of(frame[STRESS])} if has_stress else frame

    def notes(self) -> RolloutWarnings:
        """After the last frame."""
        notes = self.monitor.notes()
        return notes._replace(warnings=list(self.report().warnings)) if self.observers else notes

    def report(self) -> SceneReport:
        """After the last frame."""
        if self._report is None:
            answers = self.observers[tables.MODEL].answers()
            sources = {tables.MODEL: answers}
            if tables.SOLVER in self.observers:
                sources[tables.SOLVER] = self.observers[tables.SOLVER].answers(answers.front.direction)
            record = self.batch.simulator.calibration.track_record
            interval = None
            if record and np.isfinite(answers.front.travel):
                interval = record.interval(answers.front.travel, self.scene.spacing)
            warnings = warnings_of(self.scene, self.monitor, answers)
            ending = "at rest" if self.rests else "still moving at the limit" if self.until_rest else "as was asked"
            self._report = SceneReport(self.scene, self.start, sources, interval, warnings, ending)
        return self._report


def _answer_files(scene: Scene, rollout: Path, sources: Iterable[str]) -> dict[tuple[str, str], Path]:
    """By what they hold, and whose that is. They lie in a folder beside the rollout file."""
    folder = rollout.with_name(f"{rollout.stem}_answers")
    names = {"report": "report.html", "summary": "summary.csv", "series": "series.csv"}
    if scene.metadata.dim == 2:
        names["profile"] = "profile.csv"
    files = {(kind, tables.MODEL): folder / name for kind, name in names.items()}
    for source in sources if scene.metadata.dim == 3 else ():
        prefix = "" if source == tables.MODEL else f"{source}_"
        files |= {(raster, source): folder / f"{prefix}{raster}.tif" for raster in tables.RASTERS}
    return files


def _write_answers(path: Path, kind: str, source: str, report: SceneReport) -> None:
    scene = report.scene
    path.parent.mkdir(exist_ok=True)
    if kind == "report":
        report.write(path)
    elif kind == "summary":
        tables.write_summary(path, report.sources, report.units, report.interval)
    elif kind == "series":
        tables.write_series(path, report.sources, scene.metadata, scene.gauges)
    elif kind == "profile":
        tables.write_profile(path, report.sources, scene.metadata)
    else:
        tables.write_raster(path, report.sources[source], kind, scene.crs)
