"""`python -m deeponet reproduce`."""

import json
import logging
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, get_args

from deeponet.commands import evaluate, train
from deeponet.commands.common import Device
from deeponet.data.settings import SAMPLES
from deeponet.train.settings import Preset
from gns_kan.runtime.errors import InputError, require_positive
from gns_kan.runtime.files import write_text
from gns_kan.runtime.results import Results, open_results
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Reproduce:
    """Reproduction"""

    output_path: str = "models/deeponet-paper"
    """The folder for the data, the runs and results.md. Runs that are in it go on where they stopped."""
    darcy1d_path: str | None = None
    """The folder of the paper's 1D Darcy files. By default that problem is generated like the others."""
    problems: list[str] = field(default_factory=lambda: list(SAMPLES))
    """The rows to run."""
    presets: list[str] = field(default_factory=lambda: list(get_args(Preset)))
    """The columns to run."""
    max_minutes: float = 15
    """The time limit for the steps of each run. A run that it shortens is marked in the results."""

    def __post_init__(self) -> None:
        require_positive(self, "max_minutes")
        for flag, known in (("problems", list(SAMPLES)), ("presets", get_args(Preset))):
            if unknown := set(getattr(self, flag)) - set(known):
                raise InputError(f"--{flag} takes {', '.join(known)}; got {', '.join(sorted(unknown))}")


GROUPS = Reproduce, Device


def run(given: dict[str, Any]) -> None:
    job = build(Reproduce, given)
    root = Path(job.output_path)
    cells = list(product(job.problems, job.presets))
    with _open_table(root):
        pass  # a folder that cannot take the table is refused before the runs
    for done, (problem, preset) in enumerate(cells):
        left = (len(cells) - done) * job.max_minutes
        log.info(
            "Run %d of %d: %s, %s. At most %.3g minutes of steps are left", done + 1, len(cells), problem, preset, left
        )
        data: str | Path
        if problem == "darcy1d" and job.darcy1d_path:
            data = job.darcy1d_path
        else:
            data = train.ensure_dataset(problem, root / problem / "generated")
        shared = asdict(build(Device, given)) | {"model_path": str(root / problem / preset), "data_path": str(data)}
        train.run(shared | {"problem": problem, "preset": preset, "max_minutes": job.max_minutes, "resume": True})
        evaluate.run(shared | {"overwrite": True})
        _write_results(root)
    log.info("Wrote %s", root / "results.md")


def _write_results(root: Path) -> None:
    """Write results.md from every run in the folder, so that several commands can fill the table."""
    from deeponet.analysis.paper import results_page

    paths = {cell: root.joinpath(*cell, "evaluation", "metrics.json") for cell in product(SAMPLES, get_args(Preset))}
    with _open_table(root) as table:
        results = {cell: json.loads(path.read_bytes()) for cell, path in paths.items() if path.exists()}
        write_text(table.staging / "results.md", results_page(results))
        table.publish()


def _open_table(root: Path) -> AbstractContextManager[Results]:
    """Commands that fill different rows at the same time take turns."""
    return open_results(root, ["results.md"], overwrite=True, patience=60)
