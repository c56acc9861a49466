"""`gns_kan.convert`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gns_kan.data.conversion.convert import write_converted
from gns_kan.data.conversion.settings import Conversion
from gns_kan.data.dataset import Dataset
from gns_kan.runtime.keywords import checked_flags, flag_types
from gns_kan.runtime.progress import printing_log
from gns_kan.runtime.settings import build


def convert(sources: Path | str | Sequence[Path | str], output_path: Path | str, **flags: Any) -> Dataset:
    """Write a solver's output as a dataset, and open that. The keywords are the flags of `gns-kan convert`."""
    given = flags | {"sources": [sources] if isinstance(sources, Path | str) else sources, "output_path": output_path}
    settings = build(Conversion, checked_flags("convert", flag_types([Conversion]), given))
    with printing_log("gns_kan"):
        write_converted(settings)
    return Dataset(str(settings.output_path))
