"""`gns-kan generate`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gns_kan.mpm.settings import Kind, Material, Scenes
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Generate:
    """Dataset"""

    kind: Kind
    """Columns and thrown blocks; dam breaks and drops; sand on ramps; columns of many friction angles; all sand; or the
    wide family of scenes on which the packaged model of that name is trained."""
    output_path: str | None = None
    """A new folder for the dataset. By default the kind's name."""


GROUPS = Generate, Scenes, Material


def run(given: dict[str, Any]) -> None:
    with lasting_imports():
        from gns_kan.mpm.generation import generate

    job = build(Generate, given)
    path = Path(job.output_path or job.kind)
    scenes = generate(path, **given)
    log.info("Wrote %d train, %d valid and %d test trajectories to %s", scenes.train, scenes.valid, scenes.test, path)
