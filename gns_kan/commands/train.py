"""`gns-kan train`, with the modes of geoelements/gns."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from gns_kan.commands import rollout
from gns_kan.model.settings import Architecture
from gns_kan.runtime.settings import Hardware, Launch, build
from gns_kan.train.settings import Recipe, Run, with_preset

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """Job"""

    mode: Literal["train", "valid", "rollout"] = "train"
    """`valid` prints the rollout error on the valid split; `rollout` writes the test split's rollouts."""
    preset: Literal["base", "small", "kan-64", "mlp-128", "mlp-256", "mlp-128-128"] = "base"
    """The defaults of the other flags; those shown are of `base`. `small` learns in minutes on a CPU."""


GROUPS = Job, Run, Recipe, Architecture, Hardware, Launch, rollout.Output


def run(given: dict[str, Any]) -> None:
    mode = build(Job, given).mode
    if mode == "train":
        _train(given)
    elif mode == "rollout":
        rollout.run({"output_format": "pkl"} | given)
    else:
        _validate(given)


def _train(given: dict[str, Any]) -> None:
    generated = given.get("data_path") is None
    preset = given.get("preset", "small" if generated else Job.preset)
    values = with_preset(preset, given)
    architecture, recipe, hardware = (build(Architecture, values), build(Recipe, values), build(Hardware, values))
    settings = build(Run, values)

    from gns_kan.commands.opening import prepare
    from gns_kan.data.dataset import Dataset
    from gns_kan.runtime.ranks import join_ranks
    from gns_kan.train.folder import lock_run_folder
    from gns_kan.train.start import ResumeState, starting_point
    from gns_kan.train.trainer import Training

    device, data_path = prepare(hardware), Path(settings.data_path or Path(settings.model_path, "sand"))
    dataset_at = cache(lambda frame_stride: Dataset(data_path, "train", frame_stride))

    def begin() -> ResumeState:
        if generated:
            log.info("No --data_path: training the %s preset on generated sand, kept in %s", preset, data_path)
            if not (data_path / "metadata.json").exists():
                from gns_kan.mpm.generation import generate

                generate(data_path)
        dataset_at(recipe.frame_stride)  # a wrong --data_path leaves no folder behind
        held.enter_context(lock_run_folder(Path(settings.model_path)))
        return starting_point(dataset_at, architecture, recipe, settings, given)

    with ExitStack() as held, join_ranks(device) as ranks:
        start = ranks.on_leader(begin)
        Training(dataset_at(start.frame_stride), start, recipe, settings, ranks, device, hardware.precision).finish()


def _validate(given: dict[str, Any]) -> None:
    from gns_kan.commands.opening import model_and_data
    from gns_kan.rollout.dataset_rollout import costs, rollout_errors

    with model_and_data(given) as (simulator, path, dataset, ranks):
        scenes = dataset.split("valid")
        errors: list[Any] = ranks.map_balanced(
            lambda jobs: rollout_errors(simulator, [scenes[job] for job in jobs], dataset.metadata), costs(scenes)
        )
    log.info("Mean rollout MSE of %s on valid: %.3e", path, sum(errors) / len(errors))
