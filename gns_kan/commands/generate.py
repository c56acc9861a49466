"""`gns-kan generate`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.mpm.settings import Sand, Scenes
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Generate:
    """Dataset"""

    kind: Literal["sand"]
    """2D Drucker-Prager sand in a box: collapsing columns and thrown blocks."""
    output_path: str = "sand"
    """A new folder for the dataset."""


GROUPS = Generate, Scenes, Sand


def run(given: dict[str, Any]) -> None:
    from gns_kan.mpm.scenes import generate_sand

    path, scenes = Path(build(Generate, given).output_path), build(Scenes, given)
    generate_sand(path, scenes, build(Sand, given))
    log.info("Wrote %d train, %d valid and %d test trajectories to %s", scenes.train, scenes.valid, scenes.test, path)
