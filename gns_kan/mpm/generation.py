"""Whole datasets of random scenes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.dataset import SPLITS, new_dataset, publish_dataset
from gns_kan.data.formats.hdf5 import read_hdf5, write_hdf5
from gns_kan.data.metadata import FRICTION, Metadata
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of
from gns_kan.mpm.families import FAMILIES, random_scene, solved
from gns_kan.mpm.scenes import gravity, solve_scene
from gns_kan.mpm.settings import Material, Scenes, with_kind
from gns_kan.mpm.sizes import refuse_oversized
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import naming_full_disk
from gns_kan.runtime.launch import usable_cores
from gns_kan.runtime.progress import with_progress
from gns_kan.runtime.results import Results
from gns_kan.runtime.settings import build

MOST_FAMILY_SCENES = 100_000
RADIUS_IN_CELLS = {2: 0.96, 3: 0.8}  # which reach the 8 and the 18 nearest particles of the first lattice


def generate(path: Path, kind: str = "sand", **settings: Any) -> Scenes:
    """Simulate on all cores, and write the dataset to the new folder `path`. Takes fields of Scenes and Material."""
    if kind in FAMILIES:
        return _generate_family(path, kind, settings)
    settings = with_kind(kind, settings)
    scenes = build(Scenes, settings)
    material = build(Material, settings)
    refuse_oversized(scenes, material)

    def solve(index: int, random: np.random.Generator) -> Trajectory:
        return solve_scene(kind, scenes, material, index, random)

    with _solving(path, scenes, solve) as (results, solved):
        splits = {split: list(trajectories) for split, trajectories in solved}
        publish_dataset(results, splits, _metadata(scenes, material, splits["train"]))
    return scenes


def scene_seed(seed: int, split: str, index: int) -> np.random.Generator:
    return np.random.default_rng([seed, SPLITS.index(split), index])


@contextmanager
def _solving(
    path: Path, scenes: Scenes, solve: Callable[[int, np.random.Generator], Trajectory]
) -> Iterator[tuple[Results, Iterator[tuple[str, Iterator[Trajectory]]]]]:
    """The reserved folder, and each split that has trajectories with those, as they are solved."""
    jobs = [(split, index) for split in SPLITS for index in range(getattr(scenes, split))]
    # After a signal the pool waits for the scenes under way, so the folder is cleared first.
    with ThreadPoolExecutor(usable_cores()) as pool, new_dataset(path) as results:
        solved = pool.map(lambda job: solve(job[1], scene_seed(scenes.seed, *job)), jobs)
        with closing(solved):  # type: ignore[type-var]
            counted = iter(with_progress("Generating", solved, len(jobs)))
            yield results, ((split, islice(counted, count)) for split in SPLITS if (count := getattr(scenes, split)))


def _generate_family(path: Path, kind: str, settings: dict[str, Any]) -> Scenes:
    """Each trajectory goes to its HDF5 file at once, so the dataset need not fit in memory."""
    family = FAMILIES[kind]
    for name in sorted(settings.keys() & {*vars(Scenes()), *vars(Material())} - {*SPLITS, "seed"}):
        raise InputError(f"the kind {kind} draws its own scenes and materials, so it takes no --{name}")
    scenes = build(Scenes, settings)
    if (count := scenes.train + scenes.valid + scenes.test) > MOST_FAMILY_SCENES:
        raise InputError(f"{count:,} trajectories of 5 to 20 MB each are too many; the limit is {MOST_FAMILY_SCENES:,}")

    def solve(index: int, random: np.random.Generator) -> Trajectory:
        return solved(family, random_scene(family, random), f"generated scene {index}")

    with _solving(path, scenes, solve) as (results, splits):
        for split, trajectories in splits:
            with naming_full_disk(file := results.staging / f"{split}.h5"):
                write_hdf5(file, trajectories)
        train = read_hdf5(results.staging / "train.h5")
        spans = np.array([statistics.span for statistics in statistics_of(train)])
        bounds = np.column_stack([spans[..., 0].min(axis=0), spans[..., 1].max(axis=0)]).tolist()
        open_sides = [[False, False]] * family.dim
        metadata = replace(family.metadata, bounds=bounds, walls=open_sides, **motion_statistics(train))  # type: ignore[arg-type]
        publish_dataset(results, {}, metadata)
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
