"""Whole datasets of random scenes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.dataset import SPLITS, new_dataset, publish_dataset
from gns_kan.data.metadata import FRICTION, Metadata
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import Trajectory
from gns_kan.mpm.scenes import gravity, solve_scene
from gns_kan.mpm.settings import Material, Scenes, with_kind
from gns_kan.mpm.sizes import refuse_oversized
from gns_kan.runtime.launch import usable_cores
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.settings import build

RADIUS_IN_CELLS = {2: 0.96, 3: 0.8}  # which reach the 8 and the 18 nearest particles of the first lattice


def generate(path: Path, kind: str = "sand", **settings: Any) -> Scenes:
    """Simulate on all cores, and write the dataset to the new folder `path`. Takes fields of Scenes and Material."""
    settings = with_kind(kind, settings)
    scenes = build(Scenes, settings)
    material = build(Material, settings)
    refuse_oversized(scenes, material)

    def solve(job: tuple[str, int]) -> Trajectory:
        split, index = job
        random = np.random.default_rng([scenes.seed, SPLITS.index(split), index])
        return solve_scene(kind, scenes, material, index, random)

    jobs = [(split, index) for split in SPLITS for index in range(getattr(scenes, split))]
    splits: dict[str, list[Trajectory]] = {}
    # After a signal the pool waits for the scenes under way, so the folder is cleared first.
    with ThreadPoolExecutor(usable_cores()) as pool, new_dataset(path) as results:
        with progress_bar("Generating", total=len(jobs)) as bar:
            for (split, _), trajectory in zip(jobs, pool.map(solve, jobs), strict=True):
                splits.setdefault(split, []).append(trajectory)
                bar.update()
        publish_dataset(results, splits, _metadata(scenes, material, splits["train"]))
    return scenes


def _metadata(scenes: Scenes, material: Material, train: list[Trajectory]) -> Metadata:
    return Metadata(
        bounds=scenes.bounds,
        radius=RADIUS_IN_CELLS[scenes.dim] * scenes.box_size / scenes.cells,
        periodic=[False] * scenes.dim,
        dt=scenes.dt,
        gravity=gravity(scenes.dim),
        spacing=scenes.spacing,
        material_names=[FRICTION] if scenes.friction_range else None,
        solver=asdict(material),
        **motion_statistics(train),  # type: ignore[arg-type]
    )
