"""`python -m deeponet evaluate`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from deeponet.commands.common import Device, Model, device_of
from deeponet.data.settings import Data, data_to_evaluate
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Evaluate:
    """Evaluation"""

    output_path: str | None = None
    """The folder for metrics.json and the figures. By default `evaluation`, beside the model."""
    split: Literal["test", "valid", "train", "all"] = "test"
    """`all` is the whole of a file that has no splits. The data is by default that of training."""
    studies: bool = True
    """Also the Lipschitz constant and, for a built-in problem, the errors with noise and with ten times the load."""
    overwrite: bool = False
    """Replace an earlier evaluation."""


GROUPS = Model, Evaluate, Data, Device


def run(given: dict[str, Any]) -> None:
    with lasting_imports():
        from deeponet.analysis.evaluation import FILES, evaluate, format_metrics
        from deeponet.data.left_out import log_unused_data
        from deeponet.data.splits import read_split
        from deeponet.model.checkpoint import load_with_record, model_file

    job = build(Evaluate, given)
    path = model_file(build(Model, given).model_path)
    folder = Path(job.output_path or path.parent / "evaluation")
    with open_results(folder, FILES, job.overwrite) as results:
        model, record = load_with_record(path)
        data = data_to_evaluate(record["settings"], given)
        split = read_split(data, job.split, model.dim)
        log_unused_data(data, [job.split])
        metrics = evaluate(model.to(device_of(given)), record, split, results.staging, job.studies)
        results.publish()
    log.info("%s\nWrote %s to %s", format_metrics(metrics), ", ".join(FILES), folder)
