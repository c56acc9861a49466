"""Settings of an evaluation."""

from dataclasses import dataclass
from typing import Literal

from gns_kan.runtime.errors import require_at_least_zero, require_positive


@dataclass(frozen=True, kw_only=True)
class Report:
    """Report"""

    split: Literal["train", "valid", "test"] = "test"
    """The trajectories to evaluate on."""
    output_path: str = "report"
    """The folder for report.html and metrics.json."""
    gravity: list[float] | None = None
    """In the data's units, such as [0,-9.81]. By default the metadata's, or else estimated from free flight."""
    one_step_frames: int | None = None
    """Take the one-step error on this many evenly spaced frames of each trajectory. By default on all."""
    input_noise: float = 0.01
    """Roll out again with this noise on the first frames, as a share of their displacement per frame. 0 does not."""
    overwrite: bool = False
    """Replace an earlier report."""

    def __post_init__(self) -> None:
        require_positive(self, "one_step_frames")
        require_at_least_zero(self, "input_noise")
