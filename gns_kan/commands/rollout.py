"""`gns-kan rollout`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.files import refuse_existing
from gns_kan.runtime.settings import Hardware, build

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
    output_format: Literal["h5", "pkl"] = "h5"
    """pkl is the pickle of geoelements/gns, and the default of `train --mode rollout`."""
    overwrite: bool = False
    """Replace files of the same names."""


GROUPS = ModelSource, Output, Hardware


def run(given: dict[str, Any]) -> None:
    from gns_kan.commands.opening import model_and_data
    from gns_kan.rollout.files import write_rollout
    from gns_kan.rollout.scenes import predict
    from gns_kan.runtime.ranks import rank_and_size

    output, (rank, ranks) = build(Output, given), rank_and_size()
    with model_and_data(given) as (simulator, _, dataset):
        everything = dataset.split(output.split)
        names = [f"{output.output_filename}_ex{index}.{output.output_format}" for index in range(len(everything))]
        trajectories, paths = (everything[rank::ranks], [Path(output.output_path, name) for name in names[rank::ranks]])
        refuse_existing(paths, output.overwrite)
        errors = []
        for frames, truth, path in zip(
            predict(simulator, trajectories, dataset.metadata), trajectories, paths, strict=True
        ):
            errors.append(write_rollout(path, frames, truth, dataset.metadata))
            log.info("%s: MSE %.3e", path, errors[-1])
    if ranks == 1:
        log.info("Mean rollout MSE on %s: %.3e", output.split, sum(errors) / len(errors))
