"""Rendering beside a matplotlib figure redrawn for each frame, training from HDF5 beside memory, and reading dumps.

python tools/benchmark_data.py convert                    # on Linux; needs 2 GB of temporary files
python tools/benchmark_data.py render
python tools/benchmark_data.py stream GIGABYTES FOLDER    # on Linux; writes that much to a temporary folder there
"""

import re
import shutil
import statistics
import subprocess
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
from gns_kan.train.plan import TrainingPlan
from gns_kan.train.settings import PRESETS, Recipe, Run
from gns_kan.train.start import starting_point
from gns_kan.train.stepper import Stepper

COMMAND_AND_MEMORY = "import gns_kan.commands as c; assert not c.main(); print(open('/proc/self/status').read())"


def peak_bytes(status: str) -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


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
    start = starting_point(TrainingPlan(architecture=sizes, recipe=recipe, run=run), lambda _: dataset)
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
    peak = peak_bytes(Path("/proc/self/status").read_text()) / 1e9
    print(
        f"A step takes {disk:.0f} ms from HDF5 and {memory:.0f} ms from memory: {memory / disk:.0%}. Peak {peak:.2f} GB"
    )


def write_dump(path: Path, particles: int, frames: int, further: list[str], share: float) -> None:
    """Grains in free flight, with LAMMPS's six digits. The rows are in another order in every fifth frame.

    A frame has that `share` of the `particles`. If that is under 1, they come and go in turn.
    """
    random = np.random.default_rng(0)
    sites = np.indices([round(particles ** (1 / 3)) + 1] * 3).reshape(3, -1).T[:particles]
    start = 0.5 + 0.01 * (sites + random.uniform(-0.1, 0.1, sites.shape))
    velocity = random.normal(0, 2e-6, sites.shape)
    others = np.c_[random.uniform(0.003, 0.004, particles), random.normal(size=(particles, len(further)))]
    count = round(share * particles)
    head = f"ITEM: NUMBER OF ATOMS\n{count}\nITEM: BOX BOUNDS ff ff ff\n0 2\n0 2\n0 2\n"
    head += f"ITEM: ATOMS {' '.join(['id type x y z radius', *further])}\n"
    rows = ("%d 1" + " %g" * (4 + len(further)) + "\n") * count
    with path.open("w") as file:
        for frame in range(frames):
            if frame % 5 == 0:
                order = random.permutation(count)
            points = start + frame * velocity + np.array([0, 0, -0.1 * (frame / frames) ** 2])
            table = np.c_[np.arange(1, particles + 1), points, others][order + (particles - count) * frame // frames]
            file.write(f"ITEM: TIMESTEP\n{100 * frame}\n{head}{rows % tuple(table.ravel().tolist())}")


def convert(folder: Path) -> None:
    """The whole command, with its start-up, its checks and the writing of the dataset."""
    print("| Particles | Frames | Columns | MB | Seconds | MB/s | Peak memory, MB |\n|---|---|---|---|---|---|---|")
    tutorial = [f"{name}{axis}" for name in ("v", "f", "omega") for axis in "xyz"]
    cases = [(100_000, 20, [], 1), (100_000, 200, [], 1), (2000, 500, [], 1), (2000, 5000, [], 1)]
    cases += [(20_000, 200, tutorial, 1), (50_000, 800, tutorial, 0.1), (50_000, 2000, [], 0.1)]
    for particles, frames, further, share in cases:
        write_dump(dump := folder / "run.dump", particles, frames, further, share)
        command = [
            sys.executable,
            "-c",
            COMMAND_AND_MEMORY,
            "convert",
            dump,
            "--split=train",
            f"--output_path={folder}/data",
        ]
        runs = []
        for _ in range(3):
            begun = time.perf_counter()
            printed = subprocess.check_output(command, text=True)
            runs.append((time.perf_counter() - begun, peak_bytes(printed) / 1e6))
            shutil.rmtree(folder / "data")
        seconds, peak = np.median(runs, axis=0)
        size = dump.stat().st_size / 1e6
        passing = f"{share * particles:,.0f} at a time, of " if share < 1 else ""
        case = f"{passing}{particles:,} | {frames:,} | {6 + len(further)}"
        print(f"| {case} | {size:.0f} | {seconds:.1f} | {size / seconds:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    tune_process()
    with TemporaryDirectory(dir=sys.argv[3] if len(sys.argv) == 4 else None) as scratch:
        match sys.argv[1:]:
            case ["convert"]:
                convert(Path(scratch))
            case ["render"]:
                render(Path(scratch))
            case ["stream", size, _]:
                stream(Path(scratch), float(size))
            case _:
                sys.exit(__doc__)
