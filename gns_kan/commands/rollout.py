"""`gns-kan rollout`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.commands import render
from gns_kan.model.settings import ModelSource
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
    output_filename: str = "rollout"
    """Trajectory k goes to <output_filename>_ex<k>."""
    output_format: Literal["h5", "pkl", "vtu"] = "h5"
    """pkl is the pickle of geoelements/gns, and the default of `train --mode rollout`. vtu is h5 and a series."""
    render: bool = False
    """Also write a GIF of each rollout beside the truth."""
    overwrite: bool = False
    """Replace files of the same names."""


GROUPS = ModelSource, Output, Hardware, Launch


def run(given: dict[str, Any]) -> None:
    from gns_kan.commands.opening import model_and_data
    from gns_kan.rollout.files import write_rollout
    from gns_kan.rollout.scenes import costs, predict
    from gns_kan.rollout.watch import warn

    output = build(Output, given)
    suffix, renderings = (
        output.output_format.replace("vtu", "h5"),
        ["gif"] * output.render + ["vtu"] * (output.output_format == "vtu"),
    )
    with model_and_data(given) as (simulator, _, dataset, ranks):
        trajectories = dataset.split(output.split)
        names = [f"{output.output_filename}_ex{index}.{suffix}" for index in range(len(trajectories))]
        paths = [Path(output.output_path, name) for name in names]
        rendered = [render.target(path, kind) for path in paths for kind in renderings]
        ranks.on_leader(lambda: refuse_existing(paths + rendered, output.overwrite))

        def work(jobs: list[int]) -> list[tuple[float, Any]]:
            """Each rank streams its own rollouts to their files."""
            rollouts = zip(predict(simulator, [trajectories[job] for job in jobs], dataset.metadata), jobs, strict=True)
            return [
                (write_rollout(paths[job], watch, trajectories[job], dataset.metadata), watch.notes())
                for watch, job in rollouts
            ]

        results: list[Any] = ranks.shared(work, costs(trajectories))
    for path, (error, notes) in zip(paths, results, strict=True):
        log.info("%s: MSE %.3e; %d wall escapes, and the wall limit acted %d times", path, error, *notes[:2])
        warn(str(path), notes.warnings)
    log.info("Mean rollout MSE on %s: %.3e", output.split, sum(error for error, _ in results) / len(results))
    for kind in renderings if ranks.leader else []:
        render.run({"rollouts": paths, "format": kind, "overwrite": output.overwrite})
