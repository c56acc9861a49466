"""`gns-kan inspect`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path, refuse_existing, unused_name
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
    from gns_kan.analysis.inspection import describe

    job = build(Inspect, given)
    target = Path(job.output_file or unused_name(Path("inspect.png")))
    refuse_existing([target], job.overwrite)
    description = describe(Path(job.path).expanduser())
    log.info("%s", description.text())
    if description.picture:
        with atomic_path(target) as partial:
            description.picture().savefig(partial, format="png", dpi=110)
        log.info("Picture: %s", target)
    for finding in description.findings:
        if finding.fatal:
            raise InputError(f"{job.path}: training would stop: {finding.text}")
