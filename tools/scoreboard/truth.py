"""Scenes whose outcome is known: those of a generated dataset, or larger ones like them."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from problems import Problem

import gns_kan
from gns_kan.data.dataset import SPLITS, Dataset
from gns_kan.data.trajectory import INITIAL_FRAMES, WATER
from gns_kan.mpm.scenes import solve_scene
from gns_kan.mpm.settings import Material, Scenes
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import atomic_path


class KnownScene(NamedTuple):
    problem: Problem
    frames: np.ndarray
    """[frames, particles, dim], after those of the problem."""


def dataset_scenes(dataset: Dataset, split: str) -> list[KnownScene]:
    """Those without obstacles, whose shapes a dataset does not keep."""
    metadata = dataset.metadata
    if not metadata.solver:
        raise InputError(f"{dataset.path}: was not made by gns-kan generate, so our solver is not its truth")
    scenes = []
    for trajectory in (trajectory for trajectory in dataset.split(split) if trajectory.moving.all()):
        material = Material(**metadata.solver)
        if trajectory.material.size:
            material = replace(material, friction_angle=math.degrees(math.atan(trajectory.material[0, 0])))
        history, frames = np.split(np.asarray(trajectory.positions), [INITIAL_FRAMES])
        problem = Problem(
            history=history,
            bounds=np.array(metadata.bounds),
            material=material,
            particle_type=int(trajectory.particle_types[0]),
            spacing=metadata.spacing,
            dt=metadata.dt,
        )
        scenes.append(KnownScene(problem, frames))
    if not scenes:
        raise InputError(f"{dataset.path}: every {split} scene has an obstacle, which the solver cannot rebuild")
    return scenes


def enlarged(scene: KnownScene, factor: float, split: str, index: int, cache: Path) -> KnownScene:
    """A new scene of that material and spacing, `factor` times as wide and sqrt(factor) times as long."""
    problem = scene.problem
    cells = round(np.ptp(problem.bounds[0]) / problem.cell * factor)
    length = INITIAL_FRAMES + round(len(scene.frames) * math.sqrt(factor))
    settings = Scenes(frames=length, dt=problem.dt, dim=problem.dim, box_size=cells * problem.cell, cells=cells)
    kind = "water" if problem.particle_type == WATER else "sand"

    def solve() -> dict[str, np.ndarray]:
        random = np.random.default_rng([settings.seed, SPLITS.index(split), index])
        return {"positions": solve_scene(kind, settings, problem.material, index, random).positions}

    positions = cached(cache, repr((kind, settings, problem.material, split, index)).encode(), solve)["positions"]
    history, frames = np.split(positions, [INITIAL_FRAMES])
    return KnownScene(replace(problem, history=history, bounds=np.array(settings.bounds)), frames)


def cached(folder: Path, key: bytes, work: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The solver's `work`, which is done again only for another `key`, or after a change to the solver."""
    digest = hashlib.sha256(key)
    for source in *sorted((Path(gns_kan.__file__).parent / "mpm").glob("*.py")), Path(__file__).with_name("solvers.py"):
        digest.update(source.read_bytes())
    path = folder / f"{digest.hexdigest()[:24]}.npz"
    if not path.exists():
        arrays = work()
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)
    with np.load(path) as file:
        return dict(file)
