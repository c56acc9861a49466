"""`gns-kan invert`."""

from typing import Any

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import Hardware, build
from gns_kan.studies.settings import Inversion

GROUPS = ModelSource, Inversion, Hardware


def run(given: dict[str, Any]) -> None:
    job = build(Inversion, given)

    with lasting_imports():
        from gns_kan.workflows.inversion import write_inversion

    write_inversion(build(ModelSource, given), job, build(Hardware, given))
