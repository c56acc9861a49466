"""`gns-kan train`, with the modes of geoelements/gns."""

import logging
from typing import Any

from gns_kan.commands import rollout
from gns_kan.runtime.keywords import flag_types
from gns_kan.runtime.settings import build
from gns_kan.train.settings import TRAINING_GROUPS, Job, Run

log = logging.getLogger(__name__)

GROUPS = *TRAINING_GROUPS, rollout.Output


def run(given: dict[str, Any]) -> None:
    mode = build(Job, given).mode
    if mode == "train":
        _train(given)
    elif mode == "rollout":
        rollout.run({"output_format": "pkl"} | given)
    else:
        _validate(given)


def _train(given: dict[str, Any]) -> None:
    from gns_kan.train.trainer import Trainer

    flags = {name: value for name, value in given.items() if name in flag_types(TRAINING_GROUPS)}
    data_path = flags.pop("data_path", None)
    defaults: dict[str, Any] = {"model_path": Run.model_path, "preset": "small" if data_path is None else Job.preset}
    Trainer(data_path, **defaults | flags).fit()


def _validate(given: dict[str, Any]) -> None:
    from gns_kan.commands.opening import model_and_data
    from gns_kan.rollout.dataset_rollout import costs, rollout_errors

    with model_and_data(given) as (simulator, path, dataset, ranks):
        scenes = dataset.split("valid")
        errors: list[Any] = ranks.map_balanced(
            lambda jobs: rollout_errors(simulator, [scenes[job] for job in jobs], dataset.metadata), costs(scenes)
        )
    log.info("Mean rollout MSE of %s on valid: %.3e", path, sum(errors) / len(errors))
