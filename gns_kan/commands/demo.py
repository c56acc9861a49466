"""`gns-kan demo`."""

import json
import logging
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from gns_kan.commands import export, generate, rollout, train
from gns_kan.runtime.errors import require_positive
from gns_kan.runtime.files import write_text
from gns_kan.runtime.settings import Hardware, build

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Demo"""

    output_path: str | None = None
    """A new folder for everything. By default demo, or demo-2 and so on if that exists."""
    max_minutes: float = 6.0
    """Of training, for both models together."""

    def __post_init__(self) -> None:
        require_positive(self, "max_minutes")


GROUPS = Demo, Hardware


def run(given: dict[str, Any]) -> None:
    from gns_kan.analysis.evaluation import evaluate
    from gns_kan.analysis.report import write_report
    from gns_kan.commands.opening import model_and_data
    from gns_kan.data.dataset import refuse_used_folder

    demo = build(Demo, given)
    numbered = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
    folder = Path(demo.output_path or next(path for path in numbered if not path.exists()))
    refuse_used_folder(folder)
    generate.run({"kind": "sand", "output_path": folder / "sand"})
    evaluations = {}
    for name, use_kan in {"KAN": 1, "MLP": 0}.items():
        home = folder / name.lower()
        flags = given | {"data_path": folder / "sand", "model_path": home}
        recipe = {"preset": "small", "use_kan": use_kan, "max_minutes": demo.max_minutes / 2, "validation_rollouts": 2}
        train.run(flags | recipe)
        rollout.run(flags | {"output_path": home / "rollouts"})
        export.run(flags | {"output_file": home / "simulator.pt"})
        with model_and_data(flags) as (simulator, _, dataset, _):
            evaluations[name] = evaluate(simulator, dataset, one_step_frames=20)
        write_text(home / "metrics.json", json.dumps(evaluations[name].to_json()))
    write_report(folder / "report.html", evaluations)
    log.info("Open the report: %s", (folder / "report.html").absolute())
