"""Measure what new scenes promise. Each check prints its figures.

python tools/benchmark_scenes.py split [PRESET]   # 200,000 particles on one one-thread process and on two
python tools/benchmark_scenes.py gradient         # peak memory of a gradient over 10 and over 200 steps
python tools/benchmark_scenes.py friction [SEED [COUNT [FIT...]]]   # angles that `invert` finds in new collapses
"""

import json
import math
import multiprocessing
import os
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import gns_kan
from gns_kan.commands import main
from gns_kan.data.dataset import Dataset
from gns_kan.model.networks import build_simulator
from gns_kan.model.settings import Architecture
from gns_kan.mpm.generation import generate
from gns_kan.rollout import load_scene, rollout_scene
from gns_kan.rollout.domain_decomposition import split_among
from gns_kan.rollout.scene_rollout import SceneBatch
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.ranks import join_ranks
from gns_kan.runtime.settings import build
from gns_kan.train.settings import PRESETS


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def bed(folder: Path, width: float, height: float) -> Path:
    (folder / "bed.yaml").write_text(
        f"bounds: {{x: [0, {2 * width}], y: [0, {2 * height}]}}\nmaterials: {{sand: {{friction_angle: 30}}}}\n"
        f"bodies: {{bed: {{box: {{x: [0, {width}], y: [0, {height}]}}}}}}"
    )
    return folder / "bed.yaml"


def in_new_processes(work, *jobs):
    with multiprocessing.get_context("spawn").Pool(len(jobs), tune_process, maxtasksperchild=1) as pool:
        return pool.starmap(work, jobs, chunksize=1)


def split_steps(path: Path, preset: str, rank: int, size: int) -> tuple[float, float]:
    torch.set_num_threads(1)
    if size > 1:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT="29533")
    simulator = build_simulator(build(Architecture, PRESETS[preset]), gns_kan.load("pretrained").calibration)
    with join_ranks(torch.device("cpu")) as ranks:
        course = SceneBatch.of(simulator, [(load_scene(path, simulator), {})], 3 if preset == "small" else 2)
        times = [time.perf_counter() for _ in course.blocks(split_among(simulator, ranks))]
    return float(torch.tensor(times, dtype=torch.float64).diff().min()), peak()


def split(folder: Path, preset: str = "base") -> None:
    path = bed(folder, 800 / 128, 250 / 128)
    [(seconds, memory)] = in_new_processes(split_steps, (path, preset, 0, 1))
    slowest, largest = map(
        max, zip(*in_new_processes(split_steps, *((path, preset, k, 2) for k in range(2))), strict=True)
    )
    print(f"{preset}, one process: {seconds:.2f} s a step in {memory:.2f} GB")
    print(f"Two ranks: {slowest:.2f} s in {largest:.2f} GB each")
    print(f"{seconds / slowest:.2f} times as fast, in {largest / memory:.0%} of the memory")


def gradient_memory(path: Path, steps: int) -> tuple[float, float]:
    simulator, angle = gns_kan.load("pretrained"), torch.tensor(30.0, requires_grad=True)
    scene = load_scene(path, simulator)
    gns_kan.radius_graph(torch.rand(9, 2).double(), 0.1)  # loads Numba
    before = peak()
    rollout_scene(simulator, scene, steps, {"sand.friction_angle": angle})[-1, :, 0].mean().backward()
    return peak(), peak() - before


def gradient(folder: Path) -> None:
    for steps in (10, 200):
        [(whole, own)] = in_new_processes(gradient_memory, (bed(folder, 100 / 128, 40 / 128), steps))
        print(f"4,000 particles, {steps} steps: {whole:.3f} GB at the peak, of which the gradient adds {own:.3f}")


def friction(folder: Path, seed: str = "100", count: str = "6", *fits: str) -> None:
    generate(folder / "data", "columns", train=1, valid=0, test=int(count), seed=int(seed))
    for index, each in enumerate(Dataset(folder / "data").split("test")):
        for fit in fits or ["trajectory", "deposit"]:
            flags = [f"--data_path={folder / 'data'}", f"--index={index}", f"--fit={fit}", f"--output_path={folder}"]
            start = time.perf_counter()
            main(["invert", "--model_file=pretrained", "--vary=friction_angle=18:47", "--overwrite", *flags])
            found = json.loads((folder / "inversion.json").read_text())["values"]["friction_angle"]
            true, seconds = math.degrees(math.atan(each.material[0, 0])), time.perf_counter() - start
            print(f"| {fit} | {true:.1f} | {found:.1f} | {found - true:+.1f} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (split, gradient, friction)}
    if len(sys.argv) < 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        checks[sys.argv[1]](Path(scratch), *sys.argv[2:])
