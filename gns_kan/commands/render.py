"""`gns-kan render`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.runtime.errors import InputError, require_positive
from gns_kan.runtime.files import refuse_existing
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Render:
    """Rendering"""

    rollouts: list[str]
    """Rollout files, ours or the pickles of geoelements/gns or DeepMind, or folders of them."""
    format: Literal["gif", "mp4", "vtu"] = "gif"
    """vtu is a folder for ParaView, with model.pvd and truth.pvd."""
    output_path: str | None = None
    """The folder for the results, which take their rollouts' names. By default each lies beside its rollout."""
    truth: bool = True
    """Show the ground truth too, where the file has it."""
    frame_step: int | None = None
    """Take every so many frames. By default all, and in a movie at most 500."""
    size: int = 480
    """Pixels along a panel's longer side."""
    overwrite: bool = False
    """Replace results of the same names."""

    def __post_init__(self) -> None:
        require_positive(self, "frame_step")
        if not 64 <= self.size <= 4096:
            raise InputError(f"--size must be 64 to 4096, got {self.size}")


GROUPS = (Render,)


def target(rollout: Path, kind: str, folder: str | None = None) -> Path:
    return Path(folder or rollout.parent, rollout.stem + ("_vtu" if kind == "vtu" else f".{kind}"))


def run(given: dict[str, Any]) -> None:
    from gns_kan.analysis.movie import write_movie
    from gns_kan.analysis.paraview import write_series
    from gns_kan.rollout.files import read_rollout

    job, files = build(Render, given), []
    for path in (Path(name).expanduser() for name in job.rollouts):
        files += sorted([*path.glob("*.h5"), *path.glob("*.pkl")]) or [path]
    targets = [target(file, job.format, job.output_path) for file in files]
    for twice in {each for each in targets if targets.count(each) > 1}:
        raise InputError(f"two of the rollouts would both be rendered to {twice}; render them apart")
    refuse_existing(targets, job.overwrite)
    for file, result in zip(files, targets, strict=True):
        rollout = read_rollout(file)
        panels = rollout.panels() if job.truth else {"Model": rollout.predicted}
        if job.format == "vtu":
            write_series(result, panels, rollout.metadata, job.frame_step)
        else:
            write_movie(result, panels, rollout.metadata, job.size, job.frame_step)
        log.info("Rendered %s", result)
