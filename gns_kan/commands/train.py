"""`gns-kan train`, with the modes of geoelements/gns."""

from typing import Any

from gns_kan.commands import rollout
from gns_kan.model.settings import ModelSource
from gns_kan.rollout.settings import Output
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import Hardware, build
from gns_kan.train.settings import TRAINING_GROUPS, Job, trainer_arguments

GROUPS = *TRAINING_GROUPS, Output


def run(given: dict[str, Any]) -> None:
    mode = build(Job, given).mode
    if mode == "train":
        arguments = trainer_arguments(given)

        with lasting_imports():
            from gns_kan.train.trainer import Trainer

        Trainer(**arguments).fit()
    elif mode == "valid":
        with lasting_imports():
            from gns_kan.workflows.evaluation import log_validation_error

        log_validation_error(build(ModelSource, given), build(Hardware, given))
    else:
        rollout.run({"output_format": "pkl"} | given)
