"""`gns-kan convert`."""

import logging
from pathlib import Path
from typing import Any

from gns_kan.data.conversion.settings import Conversion
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)

GROUPS = (Conversion,)


def run(given: dict[str, Any]) -> None:
    settings = build(Conversion, given)

    with lasting_imports():
        from gns_kan.data.conversion.convert import write_converted
        from gns_kan.pictures.inspection import describe_dataset

    write_converted(settings)
    log.info("Wrote %s", settings.output_path)
    log.info("%s", describe_dataset(Path(str(settings.output_path))).text())
