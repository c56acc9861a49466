"""`gns-kan evaluate`."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gns_kan.evaluation.settings import Report
from gns_kan.model.settings import ModelSource
from gns_kan.runtime.files import write_text
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware, Launch, build

log = logging.getLogger(__name__)


GROUPS = ModelSource, Report, Hardware, Launch


def run(given: dict[str, Any]) -> None:
    from gns_kan.commands.opening import model_and_data
    from gns_kan.evaluation.metrics import evaluate
    from gns_kan.pictures.report import write_report

    report = build(Report, given)
    folder = Path(report.output_path)
    output = open_results(folder, ["metrics.json", "report.html"], report.overwrite)
    with ExitStack() as held:
        with model_and_data(given) as (simulator, path, dataset, ranks):
            results = ranks.on_leader(lambda: held.enter_context(output))
            evaluation = evaluate(
                simulator, dataset, report.split, report.gravity, report.one_step_frames, report.input_noise, ranks
            )
        if not ranks.leader:
            return
        write_text(results.staging / "metrics.json", json.dumps({"model_file": str(path)} | evaluation.to_json()))
        write_report(results.staging / "report.html", {path.name: evaluation})
        results.publish()
    summary = evaluation.summary()
    log.info("Rollout MSE %.3e, one-step MSE %.3e", summary["rollout_mse"], summary["one_step_mse"])
    log.info(
        "In a rollout, on average: %.1f wall escapes, and the wall limit acted %.1f times",
        summary["wall_escapes"],
        summary["wall_limit_hits"],
    )
    log.info("Report: %s", folder / "report.html")
