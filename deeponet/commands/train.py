"""`python -m deeponet train`."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from deeponet.commands.common import Device, Model, device_of
from deeponet.data.settings import Data, ProblemName, data_of
from deeponet.model.settings import Architecture
from deeponet.train.settings import Preset, Recipe, ineffective_settings, with_preset
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import lock_folder
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """Job"""

    problem: ProblemName
    """A built-in problem, whose data is generated unless --data_path is given; or `custom`, for your own."""
    preset: Preset = "mlp"
    """Sets the defaults of the other flags; those shown are of `mlp`. The shallow and deep ones are the paper's."""
    resume: bool = False
    """Go on with the run in the folder, with its own settings, if there is one."""


GROUPS = Job, Model, Data, Recipe, Architecture, Device


def run(given: dict[str, Any]) -> None:
    job = build(Job, given)
    folder = Path(build(Model, given).model_path)
    if "data_path" in given:  # so that the model finds it from any folder
        given = given | {"data_path": str(data_of(job.problem, given).path().absolute())}
    elif job.problem == "custom" and not job.resume:
        raise InputError("name your arrays' file or folder with --data_path")
    values = with_preset(job.problem, job.preset, given) | asdict(job) | asdict(data_of(job.problem, given))
    for group in (Architecture, Recipe):
        build(group, values)  # refuses bad settings before anything is made

    from deeponet.data.sources import has_points
    from deeponet.model.checkpoint import MODEL_FILE
    from deeponet.train.loop import STATE_FILE, Trainer, resumed_state

    device = device_of(given)
    state = None
    with lock_folder(folder):
        if (folder / MODEL_FILE).exists() or (folder / STATE_FILE).exists():
            if not job.resume:
                raise InputError(f"{folder} holds a run already; pass --resume, or choose another --model_path")
            state = resumed_state(folder, given)
            values = state["record"]["settings"]
        elif values["data_path"] is None and job.problem != "custom":
            values["data_path"] = str(ensure_dataset(job.problem, folder / f"{job.problem}-data"))
        elif job.problem == "custom" and "points" not in given and not has_points(build(Data, values)):
            values["points"] = []
        trainer = Trainer(folder, values, device, state)
        _warn_of_ineffective_flags(trainer.record["settings"], given)
        trainer.fit()
    record = trainer.record
    log.info(
        "%s has a validation error of %.3g %%, after %d steps and %.1f minutes",
        folder / MODEL_FILE,
        100 * min(record["history"]["error"]),
        record["step"],
        (record["setup_seconds"] + record["seconds"]) / 60,
    )


def _warn_of_ineffective_flags(values: dict[str, Any], given: dict[str, Any]) -> None:
    needs = ineffective_settings(build(Architecture, values), build(Recipe, values), len(values["inputs"]))
    for name, need in needs.items():
        if name in given:
            log.warning("Warning: --%s has no effect without %s", name, need)


def ensure_dataset(problem: str, path: Path) -> Path:
    """The folder of the problem's standard dataset, which is made if it is not there yet."""
    from deeponet.data.generation import generate

    if not (path / "test.npz").exists():
        log.info("Generating %s in %s", problem, path)
        generate(problem, path)
    return path.absolute()
