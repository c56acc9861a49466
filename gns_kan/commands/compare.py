"""`gns-kan compare`."""

from typing import Any

from gns_kan.model.settings import Architecture
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import Hardware, build
from gns_kan.train.settings import Recipe
from gns_kan.workflows.settings import Study

GROUPS = Study, Recipe, Architecture, Hardware


def run(given: dict[str, Any]) -> None:
    study = build(Study, given)

    with lasting_imports():
        from gns_kan.workflows.comparison import compare_models

    compare_models(study, given)
