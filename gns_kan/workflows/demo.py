"""The demo: generated sand, two models of the preset fast, or the pretrained one, and a report."""

import json
import logging
from pathlib import Path
from typing import Any

from gns_kan.evaluation.metrics import evaluate
from gns_kan.export.settings import Export
from gns_kan.model.opening import open_model_and_data
from gns_kan.model.settings import ModelSource
from gns_kan.mpm.generation import generate
from gns_kan.pictures.report import write_report
from gns_kan.rollout.settings import Output
from gns_kan.runtime.files import unused_name, write_text
from gns_kan.runtime.results import open_empty_folder
from gns_kan.runtime.settings import Hardware
from gns_kan.train.trainer import Trainer
from gns_kan.workflows.export import write_export
from gns_kan.workflows.rollouts import write_rollouts
from gns_kan.workflows.settings import Demo

log = logging.getLogger(__name__)


def run_demo(demo: Demo, hardware: Hardware) -> None:
    folder = Path(demo.output_path or unused_name(Path("demo")))
    with open_empty_folder(folder, ["report.html"]) as results:
        models = _pretrained(folder, hardware) if demo.pretrained else _trained(folder, hardware, demo.max_minutes)
        evaluations = {}
        for name, source in models.items():
            with open_model_and_data(source, hardware) as (model, dataset):
                evaluations[name] = evaluate(model.simulator, dataset, one_step_frames=20)
            write_text(folder / name.lower() / "metrics.json", json.dumps(evaluations[name].to_json()))
        write_report(results.staging / "report.html", evaluations)
        results.publish()
    log.info("Open the report: %s", (folder / "report.html").absolute())


def _pretrained(folder: Path, hardware: Hardware) -> dict[str, ModelSource]:
    data_path = _generated(folder, "mixed", train=1, valid=0, test=5, seed=2)
    source = ModelSource(model_file="pretrained", data_path=data_path)
    write_rollouts(source, Output(output_path=str(folder / "pretrained"), render=True), hardware)
    return {"Pretrained": source}


def _trained(folder: Path, hardware: Hardware, minutes: float) -> dict[str, ModelSource]:
    data_path = _generated(folder, "sand")
    models = {}
    for name in ("KAN", "MLP"):
        run_folder = folder / name.lower()
        flags: dict[str, Any] = {"use_kan": name == "KAN", "max_minutes": minutes / 2, "validation_rollouts": 2}
        Trainer(data_path, run_folder, "fast", **flags, **vars(hardware)).fit()
        models[name] = ModelSource(model_path=str(run_folder), data_path=data_path)
        write_rollouts(models[name], Output(output_path=str(run_folder / "rollouts")), hardware)
        write_export(models[name], Export(output_file=str(run_folder / "simulator.pt")))
    return models


def _generated(folder: Path, kind: str, **settings: int) -> str:
    """Generate the demo's dataset, and return its path."""
    path = folder / "sand"
    scenes = generate(path, kind, **settings)
    log.info("Wrote %d train, %d valid and %d test trajectories to %s", scenes.train, scenes.valid, scenes.test, path)
    return str(path)
