"""Running an ensemble of scene files, and writing its results."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from gns_kan.model.opening import open_model
from gns_kan.model.settings import ModelSource
from gns_kan.rollout.scene_rollout import load_scene
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware
from gns_kan.studies.ensemble import FORMAT_VERSION, Ensemble, run_ensemble
from gns_kan.studies.ranges import parse_ranges, samples
from gns_kan.studies.settings import Members

log = logging.getLogger(__name__)

FILES = "ensemble.json", "reach.npz", "reach.png"


def write_ensemble(source: ModelSource, job: Members, hardware: Hardware) -> None:
    """Write the `FILES`. The ranks share the members."""
    assert job.scene and job.steps
    folder = Path(job.output_path)
    draws = samples(parse_ranges(job.vary), job.samples, job.seed) if job.vary else [{}]
    with ExitStack() as held:
        with open_model(source, hardware) as (simulator, _, ranks):
            results = ranks.on_leader(lambda: held.enter_context(open_results(folder, FILES, job.overwrite)))
            scenes = [load_scene(path, simulator) for path in job.scene]
            members = [(scene, values) for scene in scenes for values in draws]
            ensemble = run_ensemble(simulator, members, job.steps, ranks)
        if not ranks.leader:
            return
        summary = ensemble.to_json()
        (results.staging / "ensemble.json").write_text(json.dumps(summary, indent=1))
        _write_reach(results.staging, ensemble)
        results.publish()
    for name, quantiles in summary["quantiles"].items():
        log.info("%-8s%s", name, "".join(f"{float(share):7.0%}: {value:<9.6g}" for share, value in quantiles.items()))
    if warned := [outcome.warnings for outcome in ensemble.outcomes if outcome.warnings]:
        log.warning(
            "Warning: %d of %d rollouts look wrong; the first %s", len(warned), len(ensemble.outcomes), warned[0][0]
        )
    log.info("Wrote %s to %s", ", ".join(FILES), folder)


def _write_reach(folder: Path, ensemble: Ensemble) -> None:
    grid = ensemble.map
    edges = {f"{'xyz'[axis]}_edges": values for axis, values in zip(grid.axes, grid.edges, strict=True)}
    with (folder / "reach.npz").open("wb") as file:
        np.savez_compressed(file, probability=ensemble.probability(), format_version=FORMAT_VERSION, **edges)
    ensemble.figure().savefig(folder / "reach.png", dpi=110)
