"""`gns-kan ensemble`."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gns_kan.model.settings import ModelSource
from gns_kan.runtime.errors import InputError, require_at_least_zero, require_positive
from gns_kan.runtime.files import atomic_path, refuse_existing
from gns_kan.runtime.settings import Hardware, Launch, build

log = logging.getLogger(__name__)

MOST_SAMPLES = 100_000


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

    import numpy as np

    from gns_kan.analysis.ensemble import FORMAT_VERSION, run_ensemble
    from gns_kan.analysis.ranges import parse_ranges, samples
    from gns_kan.commands.opening import model_and_ranks
    from gns_kan.rollout.course import load_scene

    folder, names = Path(job.output_path), ("ensemble.json", "reach.npz", "reach.png")
    draws = samples(parse_ranges(job.vary), job.samples, job.seed) if job.vary else [{}]
    with model_and_ranks(given) as (simulator, _, ranks):
        ranks.on_leader(lambda: refuse_existing([folder / name for name in names], job.overwrite))
        scenes = [load_scene(path, simulator) for path in job.scene]
        ensemble = run_ensemble(simulator, [(scene, values) for scene in scenes for values in draws], job.steps, ranks)
    if not ranks.leader:
        return
    results, grid = ensemble.to_json(), ensemble.map
    with atomic_path(folder) as partial:
        partial.mkdir()
        (partial / names[0]).write_text(json.dumps(results, indent=1))
        edges: dict[str, Any] = {f"{'xyz'[axis]}_edges": each for axis, each in zip(grid.axes, grid.edges, strict=True)}
        np.savez_compressed(
            partial / names[1], probability=ensemble.probability(), format_version=FORMAT_VERSION, **edges
        )
        ensemble.figure().savefig(partial / names[2], dpi=110)
    for name, quantiles in results["quantiles"].items():
        log.info("%-8s%s", name, "".join(f"{float(share):7.0%}: {value:<9.6g}" for share, value in quantiles.items()))
    if warned := [each.warnings for each in ensemble.outcomes if each.warnings]:
        log.warning(
            "Warning: %d of %d rollouts look wrong; the first %s", len(warned), len(ensemble.outcomes), warned[0][0]
        )
    log.info("Wrote %s to %s", ", ".join(names), folder)
