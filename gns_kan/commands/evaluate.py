"""`gns-kan evaluate`."""

from typing import Any

from gns_kan.evaluation.settings import Report
from gns_kan.model.settings import ModelSource
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import Hardware, Launch, build

GROUPS = ModelSource, Report, Hardware, Launch


def run(given: dict[str, Any]) -> None:
    report = build(Report, given)

    with lasting_imports():
        from gns_kan.workflows.evaluation import write_evaluation

    write_evaluation(build(ModelSource, given), report, build(Hardware, given))
