"""`gns-kan rollout`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gns_kan.commands import render
from gns_kan.model.settings import ModelSource
from gns_kan.runtime.errors import InputError, require_positive
from gns_kan.runtime.files import remove_partials
from gns_kan.runtime.results import Results, open_results
from gns_kan.runtime.settings import Hardware, Launch, build
from gns_kan.runtime.signals import Stopped

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Output:
    """Rollouts"""

    split: Literal["train", "valid", "test"] = "test"
    """The trajectories to predict."""
    output_path: str = "rollouts"
    """The folder for the files."""
    output_filename: str | None = None
    """Trajectory k goes to <output_filename>_ex<k>; by default rollout_ex<k>. A scene goes to its own file's name."""
    output_format: Literal["h5", "pkl", "vtu"] = "h5"
    """pkl is the pickle of geoelements/gns, and the default of `train --mode rollout`. vtu is h5 and a series."""
    render: bool = False
    """Also write a GIF of each rollout beside the truth."""
    overwrite: bool = False
    """Replace the earlier rollouts of this name, and delete their renderings and other formats."""
    split_scene: bool = False
    """Divide each scene among the ranks by space. Otherwise each rank takes whole trajectories."""

    @property
    def renderings(self) -> list[str]:
        return ["gif"] * self.render + ["vtu"] * (self.output_format == "vtu")

    def path(self, name: str) -> Path:
        return Path(self.output_path, f"{name}.{self.output_format.replace('vtu', 'h5')}")


@dataclass(frozen=True, kw_only=True)
class NewScene:
    """A new scene"""

    scene: str | None = None
    """A YAML file of bodies, obstacles, inlets and outlets, to roll out in place of a dataset."""
    steps: int | None = None
    """How far to roll it out."""
    solver: bool = False
    """Run our MPM solver on it too, as the truth."""

    def __post_init__(self) -> None:
        require_positive(self, "steps")
        if (self.scene is None) != (self.steps is None) or (self.solver and self.scene is None):
            raise InputError("--scene and --steps go together, and --solver needs both")


GROUPS = ModelSource, NewScene, Output, Hardware, Launch


def run(given: dict[str, Any]) -> None:
    output = build(Output, given)
    new = build(NewScene, given)
    with ExitStack() as held:
        written = _scene(given, output, new, held) if new.scene else _dataset(given, output, held)
        if written:
            _render(*written, output)


def _render(results: Results, paths: list[Path], output: Output) -> None:
    """The rollouts are published by now, so a failure here does not lose them."""
    for kind in output.renderings:
        job = build(render.Render, {"rollouts": paths, "format": kind})
        for path in paths:
            name = path.stem + render.ENDINGS[kind]
            render.write(path, results.staging / name, job)
            replace(results, names=[name]).publish()
            log.info("Rendered %s", results.folder / name)


@contextmanager
def _resumable(
    given: dict[str, Any], simulator: Any, ranks: Any, name: str, paths: list[Path], held: ExitStack
) -> Iterator[tuple[Callable[[], Any], Results]]:
    """Yields a maker of steps that keep their frames, and the results, which are published as `paths` at the end.

    Rank 0 has the lock on `name` until `held` is closed.
    """
    from gns_kan.pictures.earlier import files_of_dataset, files_of_scene
    from gns_kan.rollout.domain_decomposition import split_among
    from gns_kan.rollout.resume_cache import ResumeCache
    from gns_kan.runtime.ranks import Ranks

    output = build(Output, given)
    folder = paths[0].parent
    name = Path(name).name
    names = [path.name for path in paths]
    names += [path.stem + render.ENDINGS[kind] for path in paths for kind in output.renderings]
    journal = ResumeCache(folder / f"{name}.unfinished", simulator, build(Hardware, given).precision)
    together = ranks if output.split_scene else Ranks()

    def begin() -> Results:
        results = held.enter_context(open_results(folder, names, output.overwrite, lock_name=name))
        remove_partials(journal.folder, names)
        return results

    def publish() -> None:
        earlier = []
        if output.overwrite:
            is_scene = build(NewScene, given).scene is not None
            earlier = files_of_scene(folder, name, names) if is_scene else files_of_dataset(folder, name)
        # A link that a rendering will be written through has to stay.
        results.publish([file for file in earlier if not (file.is_symlink() and file.name in names)])

    results = ranks.on_leader(begin)
    try:
        yield lambda: journal.wrap(split_among(simulator, together), together), results
    except (KeyboardInterrupt, Stopped):
        log.info("The frames so far are kept in %s; the same command goes on from them", journal.folder)
        raise
    ranks.on_leader(publish)
    if together.leader:
        journal.discard()


def _dataset(given: dict[str, Any], output: Output, held: ExitStack) -> tuple[Results, list[Path]] | None:
    """Returns the results and their files, on rank 0."""
    from gns_kan.commands.opening import model_and_data
    from gns_kan.data.trajectory import INITIAL_FRAMES
    from gns_kan.rollout.dataset_rollout import costs, predict
    from gns_kan.rollout.files import write_rollout
    from gns_kan.rollout.monitor import warn

    with model_and_data(given) as (simulator, _, dataset, ranks):
        trajectories, name = dataset.split(output.split), output.output_filename or "rollout"
        paths = [output.path(f"{name}_ex{index}") for index in range(len(trajectories))]

        def work(jobs: list[int]) -> list[tuple[Any, Any]]:
            """Each rank streams its own rollouts to their files."""
            results, scenes = [], [trajectories[job] for job in jobs]
            for watch, job in zip(predict(simulator, scenes, dataset.metadata, new_step=new_step), jobs, strict=True):
                later, error = trajectories[job].part(slice(INITIAL_FRAMES, None)), None
                if ranks.leader or not output.split_scene:
                    file = staged.staging / paths[job].name
                    error = write_rollout(
                        file, watch, watch.start, len(later.positions), dataset.metadata, later.frames(), watch.notes
                    )
                else:
                    _exhaust(watch.frames)
                results.append((error, watch.notes()))
            return results

        with _resumable(given, simulator, ranks, name, paths, held) as (new_step, staged):
            everything = list(range(len(paths)))
            results: Any = work(everything) if output.split_scene else ranks.map_balanced(work, costs(trajectories))
    if not ranks.leader:
        return None
    for path, (error, notes) in zip(paths, results, strict=True):
        log.info("%s: MSE %.3e; %d wall escapes, and the wall limit acted %d times", path, error, *notes[:2])
        warn(str(path), notes.warnings)
    log.info("Mean rollout MSE on %s: %.3e", output.split, sum(error for error, _ in results) / len(results))
    return staged, paths


def _scene(given: dict[str, Any], output: Output, new: NewScene, held: ExitStack) -> tuple[Results, list[Path]] | None:
    """Returns the results and their file, on rank 0."""
    from gns_kan.commands.opening import model_and_ranks
    from gns_kan.evaluation.outcome import Tally, runouts
    from gns_kan.mpm.checking import solve
    from gns_kan.rollout.files import write_rollout
    from gns_kan.rollout.monitor import RolloutMonitor, as_frame, warn
    from gns_kan.rollout.scene_rollout import SceneBatch, load_scene
    from gns_kan.runtime.progress import with_progress

    assert new.scene and new.steps
    with model_and_ranks(given) as (simulator, _, ranks):
        if ranks.size > 1 and not output.split_scene:
            raise InputError("one scene is work for one rank; pass --split_scene true to divide it")
        scene, calibration = load_scene(new.scene, simulator), simulator.calibration
        course, name = SceneBatch.of(simulator, [(scene, {})], new.steps), output.output_filename or scene.path.stem
        start, path = course.start(), output.path(name)
        with _resumable(given, simulator, ranks, name, [path], held) as (new_step, staged):
            truth = None
            if new.solver:
                fields = [field.name for field in simulator.predicted_fields]
                truth = solve(scene, new.steps, calibration.material_names, calibration.gravity, fields)
            frames = map(as_frame, course.frames(new_step()))
            tally = Tally(next(frames)["positions"], start.moving)
            watch = RolloutMonitor(
                tally.of(with_progress("Rollout", frames, new.steps)), start, scene.metadata, calibration
            )
            if ranks.leader:
                file = staged.staging / path.name
                error = write_rollout(file, watch, start, new.steps, scene.metadata, truth, watch.notes)
            else:
                _exhaust(frames)
    if not ranks.leader:
        return None
    log.info(
        "%s: %s",
        path,
        "\n  ".join([str(tally), *runouts(path) * scene.closed, *([f"MSE {error:.3e}"] if truth else [])]),
    )
    warn(str(path), watch.notes().warnings)
    return staged, [path]


def _exhaust(frames: Iterable[Any]) -> None:
    for _ in frames:
        pass
