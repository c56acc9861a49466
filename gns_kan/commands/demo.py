"""`gns-kan demo`."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gns_kan.commands import export, generate, rollout, train
from gns_kan.runtime.errors import require_positive
from gns_kan.runtime.files import unused_name, write_text
from gns_kan.runtime.results import open_empty_folder
from gns_kan.runtime.settings import Hardware, build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Demo"""

    output_path: str | None = None
    """A new folder for everything. By default demo, or demo-2 and so on if that exists."""
    max_minutes: float = 6.0
    """Of training, for both models together."""
    pretrained: bool = False
    """Train nothing: show the sand model that comes with the package, on five new scenes."""

    def __post_init__(self) -> None:
        require_positive(self, "max_minutes")


GROUPS = Demo, Hardware


def run(given: dict[str, Any]) -> None:
    from gns_kan.commands.opening import model_and_data
    from gns_kan.evaluation.metrics import evaluate
    from gns_kan.pictures.report import write_report

    demo = build(Demo, given)
    folder = Path(demo.output_path or unused_name(Path("demo")))
    common = given | {"data_path": folder / "sand"}
    with open_empty_folder(folder, ["report.html"]) as results:
        models = _pretrained(folder, common) if demo.pretrained else _trained(folder, common, demo.max_minutes)
        evaluations = {}
        for name, flags in models.items():
            with model_and_data(flags) as (simulator, _, dataset, _):
                evaluations[name] = evaluate(simulator, dataset, one_step_frames=20)
            write_text(folder / name.lower() / "metrics.json", json.dumps(evaluations[name].to_json()))
        write_report(results.staging / "report.html", evaluations)
        results.publish()
    log.info("Open the report: %s", (folder / "report.html").absolute())


def _pretrained(folder: Path, common: dict[str, Any]) -> dict[str, dict[str, Any]]:
    scenes = {"train": 1, "valid": 0, "test": 5, "seed": 2}
    generate.run({"kind": "mixed", "output_path": folder / "sand"} | scenes)
    flags = common | {"model_file": "pretrained"}
    rollout.run(flags | {"output_path": folder / "pretrained", "render": True})
    return {"Pretrained": flags}


def _trained(folder: Path, common: dict[str, Any], minutes: float) -> dict[str, dict[str, Any]]:
    generate.run({"kind": "sand", "output_path": folder / "sand"})
    models = {name: common | {"model_path": folder / name.lower()} for name in ("KAN", "MLP")}
    for name, flags in models.items():
        recipe = {"preset": "small", "use_kan": int(name == "KAN"), "max_minutes": minutes / 2}
        train.run(flags | recipe | {"validation_rollouts": 2})
        rollout.run(flags | {"output_path": flags["model_path"] / "rollouts"})
        export.run(flags | {"output_file": flags["model_path"] / "simulator.pt"})
    return models
