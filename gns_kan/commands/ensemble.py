"""`gns-kan ensemble`."""

import json
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware, Launch, build

log = logging.getLogger(__name__)

MOST_SAMPLES = 100_000
FILES = "ensemble.json", "reach.npz", "reach.png"


@dataclass(frozen=True, kw_only=True)
class Members:
    """Ensemble"""

    scene: list[str] | None = None
    """One scene file, or several with the same bounds."""
    steps: int | None = None
    """How far to roll each out."""
    vary: list[str] | None = None
    """Parameters to draw, such as sand.friction_angle=25:40 (uniform) or block.velocity.x=1+-0.2 (normal)."""
    samples: int = 32
    """Draws for each scene, with --vary."""
    seed: int = 0
    """Decides the draws."""
    output_path: str = "ensemble"
    """The folder for ensemble.json, reach.npz and reach.png."""
    overwrite: bool = False
    """Replace files of those names."""

    def __post_init__(self) -> None:
        require_positive(self, "steps", "samples")
        require_at_least_zero(self, "seed")
        if not (self.scene and self.steps):
            raise InputError("give --scene and --steps")
        if len(self.scene) == 1 and not self.vary:
            raise InputError("an ensemble needs several scenes, or parameters to --vary")
        if self.samples > MOST_SAMPLES:
            raise InputError(f"--samples must be at most {MOST_SAMPLES:,}, got {self.samples}")


GROUPS = ModelSource, Members, Hardware, Launch


def run(given: dict[str, Any]) -> None:
    job = build(Members, given)
    assert job.scene and job.steps

    from gns_kan.commands.opening import model_and_ranks
    from gns_kan.rollout.scene_rollout import load_scene
    from gns_kan.studies.ensemble import run_ensemble
    from gns_kan.studies.ranges import parse_ranges, samples

    folder = Path(job.output_path)
    draws = samples(parse_ranges(job.vary), job.samples, job.seed) if job.vary else [{}]
    with ExitStack() as held:
        with model_and_ranks(given) as (simulator, _, ranks):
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
    if warned := [each.warnings for each in ensemble.outcomes if each.warnings]:
        log.warning(
            "Warning: %d of %d rollouts look wrong; the first %s", len(warned), len(ensemble.outcomes), warned[0][0]
        )
    log.info("Wrote %s to %s", ", ".join(FILES), folder)


def _write_reach(folder: Path, ensemble: Any) -> None:
    import numpy as np

    from gns_kan.studies.ensemble import FORMAT_VERSION

    grid = ensemble.map
    edges = {f"{'xyz'[axis]}_edges": values for axis, values in zip(grid.axes, grid.edges, strict=True)}
    with (folder / "reach.npz").open("wb") as file:
        np.savez_compressed(file, probability=ensemble.probability(), format_version=FORMAT_VERSION, **edges)
    ensemble.figure().savefig(folder / "reach.png", dpi=110)
