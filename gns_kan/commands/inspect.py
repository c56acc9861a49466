"""`gns-kan inspect`."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import lock_folder, unused_name
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.results import check_result_file, result_file
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Inspect:
    """Inspection"""

    path: str
    """A dataset's folder or its metadata, a checkpoint or a run's folder, or a rollout."""
    output_file: str | None = None
    """For the picture, a PNG. By default inspect.png, or inspect-2.png and so on if that exists."""
    overwrite: bool = False
    """Replace a file of that name."""


GROUPS = (Inspect,)


def run(given: dict[str, Any]) -> None:
    with lasting_imports():
        from gns_kan.pictures.inspection import describe

    job = build(Inspect, given)
    path = Path(job.path).expanduser()
    if job.output_file:
        check_result_file(Path(job.output_file), job.overwrite, inputs=[path])
    description = describe(path)
    log.info("%s", description.text())
    if description.picture:
        log.info("Picture: %s", _save(description.picture(), job))
    for finding in description.findings:
        if finding.fatal:
            raise InputError(f"{job.path}: training would stop: {finding.text}")


def _save(figure: Any, job: Inspect) -> Path:
    with ExitStack() as held:
        if job.output_file:
            target = Path(job.output_file)
        else:  # runs take turns, so that each finds a name of its own
            held.enter_context(lock_folder(Path(), patience=60, name="inspect", flag="--output_file"))
            target = unused_name(Path("inspect.png"))
        figure.savefig(held.enter_context(result_file(target, job.overwrite)), format="png", dpi=110)
    return target
