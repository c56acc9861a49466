"""Rendering beside a matplotlib figure redrawn for each frame, and training from HDF5 beside training from memory.

python tools/benchmark_data.py render
python tools/benchmark_data.py stream GIGABYTES FOLDER    # on Linux; writes that much to a temporary folder there
"""

import re
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmark import Case, workload

from gns_kan.data.batches import BatchSampler
from gns_kan.data.dataset import Dataset, write_dataset
from gns_kan.data.trajectory import Trajectory
from gns_kan.model import checkpoint
from gns_kan.model.settings import Architecture
from gns_kan.pictures.movie import write_movie
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.settings import build
from gns_kan.train.settings import PRESETS, Recipe, Run
from gns_kan.train.start import starting_point
from gns_kan.train.stepper import Stepper


def redraw(path: Path, scene: Trajectory, bounds: list[list[float]]) -> None:
    from matplotlib.animation import FuncAnimation
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 5.12), dpi=100)

    def draw(frame: int) -> None:
        figure.clear()
        for axes in figure.subplots(1, 2, subplot_kw={"projection": "3d"} if len(bounds) == 3 else {}):
            axes.set(xlim=bounds[0], ylim=bounds[1], title="Model")
            axes.scatter(*scene.positions[frame].T, s=1)

    FuncAnimation(figure, draw, len(scene.positions)).save(path, writer="pillow", fps=25)


def render(folder: Path) -> None:
    print("| particles | matplotlib, ms a frame | GIF | MP4 |\n|---|---|---|---|")
    for particles, dim in [(500, 2), (15_000, 2), (15_000, 3), (150_000, 2)]:
        [scene], metadata, _ = workload(Case("small", "rollout", particles, dim, "", "cpu", 0))
        moves = np.random.default_rng(0).normal(0, metadata.radius, scene.positions.shape)
        scene, times = replace(scene, positions=scene.positions + moves), [time.perf_counter()]
        redraw(folder / "plain.gif", scene, metadata.bounds)
        for name in ("warm.gif", "a.gif", "a.mp4"):
            times.append(time.perf_counter())
            write_movie(folder / name, {"Truth": scene, "Model": scene}, metadata, 480, None)
        plain, _, gif, mp4 = np.diff([*times, time.perf_counter()]) * 1e3 / len(scene.positions)
        print(f"| {particles:,} in {dim}D | {plain:.0f} | {gif:.1f} | {mp4:.1f} |", flush=True)


def stream(folder: Path, gigabytes: float) -> None:
    frames, sizes = 1200, build(Architecture, PRESETS["small"])
    [scene], metadata, _ = workload(Case("small", "rollout", 2000, 2, "", "cpu", 0))
    to_and_fro = np.abs((np.arange(frames) + 29) % 58 - 29)
    scene = replace(scene, positions=scene.positions[to_and_fro])
    scenes = [scene] * int(gigabytes * 1e9 / scene.positions.nbytes + 1)
    write_dataset(folder / "data", {"train": scenes}, metadata, "h5")

    begun, run = time.perf_counter(), Run(model_path=str(folder))
    dataset, recipe = (
        Dataset(folder / "data", "train"),
        build(Recipe, PRESETS["small"] | {"recompute_statistics": True}),
    )
    start = starting_point(lambda _: dataset, sizes, recipe, run, {})
    simulator = checkpoint.restore(start.model, folder)
    print(f"{dataset.file('train').stat().st_size / 1e9:.2f} GB, checked in {time.perf_counter() - begun:.0f} s")
    in_memory = simulator.samples(scenes, start.identity["noise_std"])
    orders = start.sampler(simulator, dataset), BatchSampler(in_memory, 0, start.repeats)
    steppers, times = [Stepper(simulator, order, recipe, run, Ranks()) for order in orders], ([], [])
    for step in range(80):
        begun = time.perf_counter()
        steppers[step % 2].step(1e-4)
        times[step % 2].append(time.perf_counter() - begun)
    disk, memory = (statistics.median(each) * 1e3 for each in times)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    print(
        f"A step takes {disk:.0f} ms from HDF5 and {memory:.0f} ms from memory: {memory / disk:.0%}. Peak {peak:.2f} GB"
    )


if __name__ == "__main__":
    tune_process()
    with TemporaryDirectory(dir=sys.argv[3] if len(sys.argv) == 4 else None) as scratch:
        match sys.argv[1:]:
            case ["render"]:
                render(Path(scratch))
            case ["stream", size, _]:
                stream(Path(scratch), float(size))
            case _:
                sys.exit(__doc__)
