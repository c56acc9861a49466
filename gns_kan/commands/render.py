"""`gns-kan render`."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

from gns_kan.pictures.settings import ENDINGS, Render
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import build

log = logging.getLogger(__name__)


GROUPS = (Render,)


def run(given: dict[str, Any]) -> None:
    with lasting_imports():
        from gns_kan.pictures.paraview import series_files
        from gns_kan.pictures.rendering import render_file

    job = build(Render, given)
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in job.rollouts):
        files += sorted([*path.glob("*.h5"), *path.glob("*.pkl")]) or [path]
    targets = [(Path(job.output_path or file.parent), file.stem + ENDINGS[job.format]) for file in files]
    for (folder, name), count in Counter(targets).items():
        if count > 1:
            raise InputError(f"two of the rollouts would both be rendered to {folder / name}; render them apart")
        with open_results(folder, [name], job.overwrite):
            pass  # any is refused before the first is rendered
    for file, (folder, name) in zip(files, targets, strict=True):
        with open_results(folder, [name], job.overwrite) as results:
            render_file(file, results.staging / name, job)
            results.publish(earlier=series_files(folder / name))
        log.info("Rendered %s", folder / name)
