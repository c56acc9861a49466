"""Running an ensemble of scene files, and writing its results."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from gns_kan.model.opening import open_model
from gns_kan.model.settings import ModelSource
from gns_kan.rollout.scene_rollout import frames_of, load_scene
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware
from gns_kan.studies.ensemble import FORMAT_VERSION, Ensemble, run_ensemble
from gns_kan.studies.ranges import parse_ranges, samples
from gns_kan.studies.settings import Members

log = logging.getLogger(__name__)

FILES = "ensemble.json", "reach.npz", "reach.png"
PRINTED = "travel", "peak_thrust", "arrival_time", "peak_depth", "peak_velocity"


def write_ensemble(source: ModelSource, job: Members, hardware: Hardware) -> None:
    """Write the `FILES`. The ranks share the members."""
    assert job.scene
    folder = Path(job.output_path)
    draws = samples(parse_ranges(job.vary), job.samples, job.seed) if job.vary else [{}]
    with ExitStack() as held:
        with open_model(source, hardware) as (simulator, _, ranks):
            results = ranks.on_leader(lambda: held.enter_context(open_results(folder, FILES, job.overwrite)))
            scenes = [load_scene(path, simulator) for path in job.scene]
            members = [(scene, values) for scene in scenes for values in draws]
            steps = frames_of(scenes[0], job.steps, job.seconds)
            ensemble = run_ensemble(simulator, members, steps, ranks, until_rest=not (job.steps or job.seconds))
        if not ranks.leader:
            return
        summary = ensemble.to_json()
        (results.staging / "ensemble.json").write_text(json.dumps(summary, indent=1))
        _write_reach(results.staging, ensemble)
        results.publish()
    rows = {} if scenes[0].metadata.scalable else dict(summary["quantiles"])
    obstacles = {part.name for part in scenes[0].parts if part.role == "obstacle"}
    for name, quantiles in summary["answers"].items():
        owner, _, quantity = name.rpartition(".")
        if quantity in PRINTED and (owner in {*obstacles, *scenes[0].gauges} or not rows):
            rows[name] = quantiles
    for name, quantiles in rows.items():
        cells = (
            f"{float(share):7.0%}: {'none' if value is None else f'{value:.6g}':<11}"
            for share, value in quantiles.items()
        )
        log.info("%-*s%s", max(map(len, rows)) + 1, name, "".join(cells))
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
