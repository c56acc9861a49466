"""`gns-kan ensemble`."""

from typing import Any

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import Hardware, Launch, build
from gns_kan.studies.settings import Members

GROUPS = ModelSource, Members, Hardware, Launch


def run(given: dict[str, Any]) -> None:
    job = build(Members, given)

    with lasting_imports():
        from gns_kan.workflows.ensemble import write_ensemble

    write_ensemble(build(ModelSource, given), job, build(Hardware, given))
