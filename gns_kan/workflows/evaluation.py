"""Evaluating a model file: a full report, or only its error on the valid split."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gns_kan.data.run_names import describe_run
from gns_kan.evaluation.metrics import Evaluation, evaluate
from gns_kan.evaluation.overlap import DEEP
from gns_kan.evaluation.settings import Report
from gns_kan.model.opening import open_model_and_data
from gns_kan.model.settings import ModelSource
from gns_kan.rollout.dataset_rollout import costs, rollout_errors
from gns_kan.runtime.files import write_text
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware

log = logging.getLogger(__name__)


def write_evaluation(source: ModelSource, report: Report, hardware: Hardware) -> None:
    """Write metrics.json and report.html. The ranks share the trajectories."""
    from gns_kan.pictures.report import write_report  # `log_validation_error` needs no matplotlib

    folder = Path(report.output_path)
    output = open_results(folder, ["metrics.json", "report.html"], report.overwrite)
    with ExitStack() as held:
        with open_model_and_data(source, hardware) as ((simulator, path, ranks), dataset):
            results = ranks.on_leader(lambda: held.enter_context(output))
            evaluation = evaluate(
                simulator, dataset, report.split, report.gravity, report.one_step_frames, report.input_noise, ranks
            )
        if not ranks.leader:
            return
        write_text(results.staging / "metrics.json", json.dumps({"model_file": str(path)} | evaluation.to_json()))
        write_report(results.staging / "report.html", {path.name: evaluation})
        results.publish()
    _log_figures(evaluation)
    log.info("Report: %s", folder / "report.html")


def _log_figures(evaluation: Evaluation) -> None:
    for scene in evaluation.scenes:
        if run := describe_run(scene.truth):
            log.info("%s: rollout MSE %.3e", run, scene.figures["rollout_mse"])
    summary = evaluation.summary()
    log.info("Rollout MSE %.3e, one-step MSE %.3e", summary["rollout_mse"], summary["one_step_mse"])
    log.info(
        "In a rollout, on average: %.1f wall escapes, and the wall limit acted %.1f times",
        summary["wall_escapes"],
        summary["wall_limit_hits"],
    )
    if summary["overlapping_pairs"] is not None:
        log.info(
            "Pairs of grains that overlap by over %.0f %%: %.1f in a frame, which is %.1f %% of those that touch; "
            "in the truth %.1f and %.1f %%",
            100 * DEEP,
            summary["overlapping_pairs"],
            100 * summary["overlapping_share"],
            summary["true_overlapping_pairs"],
            100 * summary["true_overlapping_share"],
        )


def log_validation_error(source: ModelSource, hardware: Hardware) -> None:
    """Log the mean rollout MSE on the valid split."""
    with open_model_and_data(source, hardware) as ((simulator, path, ranks), dataset):
        trajectories = dataset.split("valid")

        def work(jobs: list[int]) -> list[float]:
            return rollout_errors(simulator, [trajectories[job] for job in jobs], dataset.metadata)

        errors: list[Any] = ranks.map_balanced(work, costs(trajectories))
    log.info("Mean rollout MSE of %s on valid: %.3e", path, sum(errors) / len(errors))
