"""`python -m deeponet generate`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deeponet.data.settings import BuiltIn
from gns_kan.runtime.errors import require_at_least_zero, require_positive
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)
SPLITS = "train", "valid", "test"


@dataclass(frozen=True, kw_only=True)
class Generate:
    """Dataset"""

    problem: BuiltIn
    """Viscous Burgers; nonlinear Darcy flow; Darcy flow in an L; a plate with a hole."""
    output_path: str | None = None
    """A new folder for the dataset. By default the problem's name."""
    train: int | None = None
    """Training samples. By default as many as the paper has."""
    valid: int | None = None
    """Validation samples."""
    test: int | None = None
    """Test samples."""
    seed: int = 0
    """Decides the random inputs."""

    def __post_init__(self) -> None:
        require_positive(self, *SPLITS)
        require_at_least_zero(self, "seed")


GROUPS = (Generate,)


def run(given: dict[str, Any]) -> None:
    from deeponet.data.generation import generate

    job = build(Generate, given)
    path = Path(job.output_path or job.problem)
    asked = {split: given[split] for split in SPLITS if split in given}
    counts = generate(job.problem, path, asked, job.seed)
    log.info("Wrote %d train, %d valid and %d test samples to %s", *counts.values(), path)
