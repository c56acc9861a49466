"""Rolling out a dataset's split or a new scene, into files."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from gns_kan.data.run_names import with_run
from gns_kan.data.trajectory import INITIAL_FRAMES
from gns_kan.model.opening import open_model_and_data
from gns_kan.model.settings import ModelSource
from gns_kan.rollout.dataset_rollout import costs, predict
from gns_kan.rollout.files import write_rollout
from gns_kan.rollout.monitor import RolloutWarnings, warn
from gns_kan.rollout.settings import NewScene, Output
from gns_kan.runtime.settings import Hardware
from gns_kan.workflows.rollout_output import RolloutOutput

log = logging.getLogger(__name__)


def write_rollouts(source: ModelSource, output: Output, hardware: Hardware, new: NewScene | None = None) -> None:
    """Roll out the `new` scene if there is one, and else a split of the dataset at `source.data_path`."""
    with ExitStack() as held:
        if new and new.scene:
            from gns_kan.workflows.scene_rollouts import write_scene  # which a dataset's rollouts need not load

            write_scene(source, output, hardware, new, held)
        else:
            _write_dataset(source, output, hardware, held)


def _write_dataset(source: ModelSource, output: Output, hardware: Hardware, held: ExitStack) -> None:
    with open_model_and_data(source, hardware) as (model, dataset):
        simulator, _, ranks = model
        metadata = dataset.metadata
        trajectories = dataset.split(output.split)
        name = output.output_filename or "rollout"
        paths = [output.path(f"{name}_ex{index}") for index in range(len(trajectories))]
        files = RolloutOutput(output, name, paths, held, is_scene=False)

        def work(jobs: list[int]) -> list[tuple[float | None, RolloutWarnings]]:
            """Each rank streams its own rollouts to their files."""
            outcomes = []
            monitors = predict(simulator, [trajectories[job] for job in jobs], metadata, new_step=new_step)
            for monitor, job in zip(monitors, jobs, strict=True):
                error = None
                if ranks.leader or not output.split_scene:
                    later = trajectories[job].part(slice(INITIAL_FRAMES, None))
                    steps = len(later.positions)
                    file = files.staged(paths[job])
                    error = write_rollout(file, monitor, monitor.start, steps, metadata, later.frames(), monitor.notes)
                else:
                    _exhaust(monitor.blocks)
                outcomes.append((error, monitor.notes()))
            return outcomes

        with files.writing(model, hardware.precision) as new_step:
            all_jobs = list(range(len(paths)))
            results: Any = work(all_jobs) if output.split_scene else ranks.map_balanced(work, costs(trajectories))
    if not ranks.leader:
        return
    for path, trajectory, (error, notes) in zip(paths, trajectories, results, strict=True):
        name = with_run(str(path), trajectory)
        log.info("%s: MSE %.3e; %d wall escapes, and the wall limit acted %d times", name, error, *notes[:2])
        warn(name, notes.warnings)
    log.info("Mean rollout MSE on %s: %.3e", output.split, sum(error for error, _ in results) / len(results))
    files.render()


def _exhaust(frames: Iterable[object]) -> None:
    """Compute the frames without keeping them, as each rank of a divided scene must."""
    for _ in frames:
        pass
