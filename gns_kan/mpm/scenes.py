"""Datasets of random sand scenes: columns that collapse, and blocks that are thrown."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gns_kan.data.dataset import refuse_used_folder, write_dataset
from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import SAND, Trajectory
from gns_kan.mpm.settings import Sand, Scenes
from gns_kan.mpm.solver import simulate
from gns_kan.runtime.progress import progress_bar

GRAVITY = (0.0, -9.81)
RADIUS_IN_CELLS = 0.96  # reaches the eight nearest particles of the first lattice, and not the next four
SPLITS = ("train", "valid", "test")


def random_block(scenes: Scenes, random: np.random.Generator, column: bool) -> tuple[np.ndarray, np.ndarray]:
    """Positions and velocities [particles, 2] of a column at rest on the floor, or of a block in the air."""
    side, spacing = scenes.box_size, scenes.box_size / scenes.cells / 2
    area, aspect = (random.uniform(0.055, 0.115) * side**2, random.uniform(*((0.6, 2.8) if column else (0.6, 1.6))))
    counts = np.round(np.sqrt([area / aspect, area * aspect]) / spacing).astype(int)
    corner = random.uniform(0, 1, 2) * (side - counts * spacing) * [1, 0 if column else 0.75]
    lattice = np.stack(np.meshgrid(*map(np.arange, counts), indexing="ij"), axis=-1).reshape(-1, 2)
    positions = corner + (lattice + random.uniform(0.3, 0.7, lattice.shape)) * spacing
    velocity = random.uniform([-0.55, -0.4], [0.55, 0.3]) * math.sqrt(-GRAVITY[1] * side) * (not column)
    return positions, np.broadcast_to(velocity, positions.shape)


def generate_sand(path: Path, scenes: Scenes, sand: Sand) -> None:
    """Simulate on all cores, and write the dataset to the new folder `path`."""
    refuse_used_folder(path)

    def solve(job: tuple[str, int]) -> Trajectory:
        split, index = job
        random = np.random.default_rng([scenes.seed, SPLITS.index(split), index])
        positions = simulate(
            *random_block(scenes, random, column=index % 3 == 1),
            sand,
            box_size=scenes.box_size,
            cells=scenes.cells,
            frames=scenes.frames,
            dt=scenes.dt,
            gravity=GRAVITY,
        )
        return Trajectory.checked(f"generated {split} scene {index}", positions.astype(np.float32), SAND)

    jobs = [(split, index) for split in SPLITS for index in range(getattr(scenes, split))]
    splits: dict[str, list[Trajectory]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress_bar("Generating", total=len(jobs)) as bar:
        for (split, _), trajectory in zip(jobs, pool.map(solve, jobs), strict=True):
            splits.setdefault(split, []).append(trajectory)
            bar.update()
    metadata = Metadata(
        bounds=[[0.0, scenes.box_size]] * 2,
        radius=RADIUS_IN_CELLS * scenes.box_size / scenes.cells,
        periodic=[False, False],
        dt=scenes.dt,
        gravity=list(GRAVITY),
        **motion_statistics(splits["train"]),  # type: ignore[arg-type]
    )
    write_dataset(path, splits, metadata)
