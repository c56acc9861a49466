"""Settings of a rendering."""

from dataclasses import dataclass
from typing import Literal

from gns_kan.runtime.errors import InputError, require_positive

ENDINGS = {"gif": ".gif", "mp4": ".mp4", "vtu": "_vtu/"}
"""What each format adds to a rollout's name. The slash marks a folder."""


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
