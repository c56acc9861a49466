"""`gns-kan export`."""

from typing import Any

from gns_kan.export.settings import Export
from gns_kan.model.settings import ModelSource
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import build

GROUPS = ModelSource, Export


def run(given: dict[str, Any]) -> None:
    with lasting_imports():
        from gns_kan.workflows.export import write_export

    write_export(build(ModelSource, given), build(Export, given))
