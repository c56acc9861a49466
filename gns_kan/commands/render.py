"""`gns-kan render`."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gns_kan.runtime.errors import InputError, require_positive
from gns_kan.runtime.results import open_results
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


ENDINGS = {"gif": ".gif", "mp4": ".mp4", "vtu": "_vtu/"}
"""What each format adds to a rollout's name. The slash marks a folder."""


def run(given: dict[str, Any]) -> None:
    from gns_kan.pictures.paraview import series_files

    job = build(Render, given)
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in job.rollouts):
        files += sorted([*path.glob("*.h5"), *path.glob("*.pkl")]) or [path]
    targets = [(Path(job.output_path or file.parent), file.stem + ENDINGS[job.format]) for file in files]
    for (folder, name), count in Counter(targets).items():
        if count > 1:
            raise InputError(f"two of the rollouts would both be rendered to {folder / name}; render them apart")
        with open_results(folder, [name], job.overwrite):
            pass  # any is refused before the first is rendered
    for file, (folder, name) in zip(files, targets, strict=True):
        with open_results(folder, [name], job.overwrite) as results:
            write(file, results.staging / name, job)
            results.publish(earlier=series_files(folder / name))
        log.info("Rendered %s", folder / name)


def write(file: Path, target: Path, job: Render) -> None:
    """Render the rollout in `file`."""
    from gns_kan.pictures.movie import write_movie
    from gns_kan.pictures.paraview import write_series
    from gns_kan.rollout.files import read_rollout

    rollout = read_rollout(file)
    panels = rollout.panels() if job.truth else {"Model": rollout.predicted}
    if job.format == "vtu":
        write_series(target, panels, rollout.metadata, job.frame_step)
    else:
        write_movie(target, panels, rollout.metadata, job.size, job.frame_step)
