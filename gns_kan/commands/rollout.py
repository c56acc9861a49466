"""`gns-kan rollout`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.commands import render
from gns_kan.model.settings import ModelSource
from gns_kan.runtime.errors import InputError, require_positive
from gns_kan.runtime.files import refuse_existing
from gns_kan.runtime.settings import Hardware, Launch, build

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
    """Replace files of the same names."""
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
    output, new = build(Output, given), build(NewScene, given)
    paths = _scene(given, output, new) if new.scene else _dataset(given, output)
    for kind in output.renderings if paths else []:
        render.run({"rollouts": paths, "format": kind, "overwrite": output.overwrite})


@contextmanager
def _resumable(
    given: dict[str, Any], simulator: Any, ranks: Any, name: str, paths: list[Path]
) -> Iterator[tuple[Callable[[], Any], Path]]:
    """Yields a maker of steps that keep their frames, and a folder whose files move to `paths` at the end."""
    from gns_kan.rollout.journal import Journal
    from gns_kan.rollout.split import split_among
    from gns_kan.runtime.ranks import Ranks

    output = build(Output, given)
    rendered = [render.target(path, kind) for path in paths for kind in output.renderings]
    journal = Journal(Path(output.output_path, f"{name}.unfinished"), simulator, build(Hardware, given).precision)
    together = ranks if output.split_scene else Ranks()

    def begin() -> None:
        refuse_existing(paths + rendered, output.overwrite)
        for left in journal.folder.glob(".*.partial"):  # by a run that was killed
            left.unlink()

    ranks.on_leader(begin)
    try:
        yield lambda: journal.keeping(split_among(simulator, together), together), journal.folder
    except KeyboardInterrupt:
        log.info("The frames so far are kept in %s; the same command goes on from them", journal.folder)
        raise
    ranks.on_leader(lambda: [(journal.folder / path.name).replace(path) for path in paths])
    if together.leader:
        journal.discard()


def _dataset(given: dict[str, Any], output: Output) -> list[Path]:
    """Returns the files, on rank 0."""
    from gns_kan.commands.opening import model_and_data
    from gns_kan.data.trajectory import INITIAL_FRAMES
    from gns_kan.rollout.files import write_rollout
    from gns_kan.rollout.scenes import costs, predict
    from gns_kan.rollout.watch import warn

    with model_and_data(given) as (simulator, _, dataset, ranks):
        trajectories, name = dataset.split(output.split), output.output_filename or "rollout"
        paths = [output.path(f"{name}_ex{index}") for index in range(len(trajectories))]

        def work(jobs: list[int]) -> list[tuple[Any, Any]]:
            """Each rank streams its own rollouts to their files."""
            results, scenes = [], [trajectories[job] for job in jobs]
            for watch, job in zip(predict(simulator, scenes, dataset.metadata, new_step=new_step), jobs, strict=True):
                later, error = trajectories[job].part(slice(INITIAL_FRAMES, None)).positions, None
                if ranks.leader or not output.split_scene:
                    truth = (later[index] for index in range(len(later)))
                    error = write_rollout(
                        folder / paths[job].name, watch, watch.start, len(later), dataset.metadata, truth
                    )
                else:
                    _exhaust(watch.frames)
                results.append((error, watch.notes()))
            return results

        with _resumable(given, simulator, ranks, name, paths) as (new_step, folder):
            everything = list(range(len(paths)))
            results: Any = work(everything) if output.split_scene else ranks.shared(work, costs(trajectories))
    if not ranks.leader:
        return []
    for path, (error, notes) in zip(paths, results, strict=True):
        log.info("%s: MSE %.3e; %d wall escapes, and the wall limit acted %d times", path, error, *notes[:2])
        warn(str(path), notes.warnings)
    log.info("Mean rollout MSE on %s: %.3e", output.split, sum(error for error, _ in results) / len(results))
    return paths


def _scene(given: dict[str, Any], output: Output, new: NewScene) -> list[Path]:
    """Returns the file, on rank 0."""
    from gns_kan.analysis.outcome import Tally, runouts
    from gns_kan.commands.opening import model_and_ranks
    from gns_kan.mpm.checking import solve
    from gns_kan.rollout.course import Course, load_scene
    from gns_kan.rollout.files import write_rollout
    from gns_kan.rollout.watch import Watch, warn
    from gns_kan.runtime.progress import with_progress

    assert new.scene and new.steps
    with model_and_ranks(given) as (simulator, _, ranks):
        if ranks.size > 1 and not output.split_scene:
            raise InputError("one scene is work for one rank; pass --split_scene true to divide it")
        scene, calibration = load_scene(new.scene, simulator), simulator.calibration
        course, name = Course.of(simulator, [(scene, {})], new.steps), output.output_filename or scene.path.stem
        truth = solve(scene, new.steps, calibration.material_names, calibration.gravity) if new.solver else None
        start, path = course.start(), output.path(name)
        with _resumable(given, simulator, ranks, name, [path]) as (new_step, folder):
            frames = (frame.cpu().numpy() for frame in course.frames(new_step()))
            tally = Tally(next(frames), start.moving)
            watch = Watch(tally.of(with_progress("Rollout", frames, new.steps)), start, scene.metadata, calibration)
            if ranks.leader:
                error = write_rollout(folder / path.name, watch, start, new.steps, scene.metadata, truth)
            else:
                _exhaust(frames)
    if not ranks.leader:
        return []
    log.info(
        "%s: %s",
        path,
        "\n  ".join([str(tally), *runouts(path) * scene.closed, *([f"MSE {error:.3e}"] if truth else [])]),
    )
    warn(str(path), watch.notes().warnings)
    return [path]


def _exhaust(frames: Iterable[Any]) -> None:
    for _ in frames:
        pass
