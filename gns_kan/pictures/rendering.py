"""Rendering a rollout file in any of the formats."""

from pathlib import Path

from gns_kan.pictures.movie import write_movie
from gns_kan.pictures.paraview import write_series
from gns_kan.pictures.settings import Render
from gns_kan.rollout.files import read_rollout


def render_file(file: Path, target: Path, job: Render) -> None:
    """Render the rollout in `file`."""
    rollout = read_rollout(file)
    panels = rollout.panels() if job.truth else {"Model": rollout.predicted}
    if job.format == "vtu":
        write_series(target, panels, rollout.metadata, job.frame_step)
    else:
        write_movie(target, panels, rollout.metadata, job.size, job.frame_step)
