"""Time whole training and rollout steps of gns-kan beside a plain baseline, and print one table.

    python tools/benchmark.py --presets kan-64 mlp-128-128 --particles 1000 5000 --dims 2 3

A step includes loading, noise, the neighbour search and the optimiser. Each contender has its own process.
"""

import argparse
import itertools
import math
import multiprocessing
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import BrokenBarrierError
from typing import Any, NamedTuple

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import SAND, Trajectory
from gns_kan.graph.radius import radius_graph
from gns_kan.model.calibration import Calibration
from gns_kan.model.networks import build_simulator
from gns_kan.model.settings import PLAIN_GNS, Architecture
from gns_kan.nn import use_kernel
from gns_kan.rollout import rollout_frames
from gns_kan.runtime.devices import autocast, tensor_cores
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.settings import build
from gns_kan.train.settings import PRESETS, Recipe, Run

RADIUS, NOISE_STD = 0.015, 1e-6  # the noise is too small to change the number of edges
FRAMES = 20  # of a rollout, after which it begins again, as an untrained model would bunch the particles
BASELINES = {"eager", "compiled"}
NEIGHBOURS = {2: 9.1, 3: 22.0}
KAN_TRAINING_EDGES = {"eager": 5_000, "compiled": 55_000}  # past which the baseline takes over 8 and 15 GB


class Case(NamedTuple):
    preset: str
    task: str
    particles: int
    dim: int
    contender: str  # "eager", "compiled", or a precision of ours with an optional kernel: "tf32", "tf32:torch"
    device: str
    rounds: int
    own_recipe: bool = False

    @property
    def architecture(self) -> Architecture:
        """Unless `own_recipe`, the plain network at the preset's size, which is all that the baseline has."""
        preset, _, updater = self.preset.partition(":")
        settings = PRESETS[preset] if self.own_recipe else PRESETS[preset] | PLAIN_GNS
        return build(Architecture, settings | {"updater": updater or None})

    @property
    def hidden(self) -> list[int]:
        sizes = self.architecture
        return [sizes.kan_hidden_dim] if sizes.use_kan else [sizes.mlp_hidden_dim] * sizes.mlp_hidden_layers


def workload(case: Case) -> tuple[list[Trajectory], Metadata, int]:
    """Drifting clouds, their metadata, and the edges in a step. A training batch is two scenes of half the size."""
    scenes = 2 if case.task == "train" else 1
    count, random = case.particles // scenes, np.random.default_rng(0)
    side = RADIUS * (count * math.pi * (case.dim + 1) / 3 / NEIGHBOURS[case.dim]) ** (1 / case.dim)
    frames = 30 if count < 20_000 else 7
    if case.preset == "fast":  # it trains on rollouts of many frames
        frames = 80
    drift = random.normal(0, 2e-6, (frames, count, case.dim)).cumsum(0).cumsum(0)
    cloud = Trajectory.checked("cloud", (random.uniform(0, side, (count, case.dim)) + drift).astype("f4"), SAND)
    bounds, periodic = [[0.0, side]] * case.dim, [False] * case.dim
    metadata = Metadata(bounds=bounds, radius=RADIUS, periodic=periodic, **motion_statistics([cloud]))
    return [cloud], metadata, scenes * radius_graph(torch.from_numpy(cloud.positions[5]), RADIUS).shape[1]


def our_step(case: Case, trajectories: list[Trajectory], metadata: Metadata) -> Callable[[], Any]:
    precision, _, option = case.contender.partition(":")
    use_kernel(option if option in ("torch", "numba", "triton") else "auto")
    simulator = build_simulator(case.architecture, Calibration(metadata=metadata, noise_std=NOISE_STD)).to(case.device)
    if case.task == "train":
        from gns_kan.data.batches import BatchSampler
        from gns_kan.runtime.ranks import Ranks
        from gns_kan.train.stepper import Stepper

        recipe = build(Recipe, PRESETS[case.preset.partition(":")[0]] | {"batch_size": 2})
        if not case.own_recipe:
            recipe = replace(recipe, optimizer="adam")
        order = BatchSampler(simulator.samples(trajectories, NOISE_STD), seed=0)
        run = Run(checkpoint_activations=option == "checkpoint", cuda_graphs=option != "unrecorded")
        stepper = Stepper(simulator, order, recipe, run, Ranks(), precision)
        return lambda: stepper.step(1e-4)
    start = trajectories[0].positions[:6].swapaxes(0, 1), trajectories[0].particle_types
    length = 10**9 if case.device == "cuda" else FRAMES  # a GPU's rollout begins by recording its step
    frames = itertools.chain.from_iterable(rollout_frames(simulator, *start, length) for _ in itertools.count())

    def step() -> Any:
        with tensor_cores(precision), autocast(torch.device(case.device), precision):
            return next(frames).cpu()

    return step


def baseline_step(case: Case, trajectories: list[Trajectory], metadata: Metadata) -> Callable[[], Any]:
    from tests import reference

    sizes, gpu = case.architecture, case.device == "cuda"
    model = reference.Simulator(metadata, NOISE_STD, sizes.use_kan, case.hidden, sizes.latent_size, sizes.blocks)
    model.to(case.device)
    torch.backends.cuda.matmul.allow_tf32 = True
    if case.contender == "compiled":  # on a CPU, compiling the parts is as fast as the whole, and done sooner
        for part in [model] if gpu else [model.node_encoder, model.edge_encoder, *model.blocks, model.decoder]:
            part.compile(dynamic=True)
    positions = torch.from_numpy(trajectories[0].positions).transpose(0, 1)
    types = torch.from_numpy(trajectories[0].particle_types).to(case.device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    history = positions[:, :6].to(case.device)

    def train() -> None:
        starts = np.random.randint(positions.shape[1] - 6, size=2)
        window = torch.cat([positions[:, start : start + 7] for start in starts]).to(case.device)
        optimizer.zero_grad()
        model.loss(window, types.repeat(2), [len(types)] * 2).backward()
        optimizer.step()

    @torch.no_grad()
    def roll() -> Any:
        nonlocal history
        history = torch.cat([history[:, 1:], model.step(history, types)[:, None]], dim=1)
        return history[:, -1].cpu()

    return train if case.task == "train" else roll


def timings(step: Callable[[], Any], device: str, seconds: float) -> list[float]:
    """Of steps for about that long. A GPU is timed over stretches of steps, since one step only queues its work."""
    stretch, times, end = 20 if device == "cuda" else 1, [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(stretch):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / stretch)
    return times


def operations(case: Case, edges: int) -> float:
    """Of the matrix products, with the node parts of each first edge layer applied once per node."""
    sizes, hidden, nodes = case.architecture, case.hidden, case.particles
    latent = sizes.latent_size

    def products(n_in: int, n_out: int) -> int:
        return sum(a * b for a, b in itertools.pairwise([n_in, *hidden, n_out]))

    per_node = products(7 * case.dim + 16, latent) + products(latent, case.dim)
    per_node += sizes.blocks * (products(2 * latent, latent) + 2 * latent * hidden[0])
    per_edge = products(case.dim + 1, latent) + sizes.blocks * products(latent, latent)
    basis = sizes.grid_size + sizes.spline_order + 1 if sizes.use_kan else 1
    return 2 * basis * (nodes * per_node + edges * per_edge) * (3 if case.task == "train" else 1)


@cache
def best_rate(device: str, precision: str) -> float:
    """Operations a second in a large matrix product."""
    size = 8192 if device == "cuda" else 1024
    a = torch.randn(size, size, device=device, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    products = [lambda: a @ a.T]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(a, a, None, "none", [], ""))
    with tensor_cores(precision):
        return 2 * size**3 / min(min(timings(product, device, 1 if device == "cuda" else 4)) for product in products)


def fits(case: Case) -> bool:
    hungry = (case.device, case.task) == ("cpu", "train") and case.architecture.use_kan and "small" not in case.preset
    return not hungry or workload(case)[2] <= KAN_TRAINING_EDGES.get(case.contender, math.inf)


def measure(case: Case, ready: Any, turn: Any) -> dict[str, float]:
    """Warm up, then time in turns with the other contenders, so that a machine's drift touches all alike."""
    tune_process()  # for the baseline too
    ours, times = case.contender not in BASELINES, []
    try:
        trajectories, metadata, edges = workload(case)
        step = (our_step if ours else baseline_step)(case, trajectories, metadata)
        for _ in range(30 if case.device == "cuda" else int(edges < 500_000)):
            step()
        for _ in range(case.rounds):
            ready.wait()
            with turn:
                times += timings(step, case.device, 0.2 if case.device == "cuda" else 1)
        ready.wait()
    except BaseException:
        ready.abort()
        raise
    result = {"edges": edges, "seconds": statistics.median(times)}
    result["bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if case.device == "cuda":
        result["bytes"] = torch.cuda.max_memory_reserved()
    return result


def compare(cases: list[Case]) -> None:
    """Print the rows of contenders on one workload."""
    context, running = multiprocessing.get_context("spawn"), [case for case in cases if fits(case)]
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        ready, turn = manager.Barrier(len(running) or 1), manager.Lock()
        futures = {case.contender: pool.submit(measure, case, ready, turn) for case in running}
        failures = [error for future in futures.values() if (error := future.exception())]
    if failures:
        raise min(failures, key=lambda error: isinstance(error, BrokenBarrierError))
    for case in cases:
        cells = ["", "needs too much memory", "", "", ""]
        if case in running:
            result = futures[case.contender].result()
            seconds = result["seconds"]
            cells[:3] = f"{result['edges']:,}", f"{seconds * 1e3:,.1f}", f"{result['bytes'] / 1e9:.2f}"
            cells[3] = f"{futures['compiled'].result()['seconds'] / seconds:.1f}" if "compiled" in futures else ""
            if case.contender not in BASELINES and not case.own_recipe:
                floor = operations(case, result["edges"]) / best_rate(case.device, case.contender.partition(":")[0])
                cells[4] = f"{seconds / floor:.2f}"
        print(f"| {case.preset} | {case.task} | {case.particles:,} in {case.dim}D | {case.contender} | ", end="")
        print(" | ".join(cells), "|", flush=True)


def processor(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith(("model name", "cpu family"))]
    return f"{', family '.join(names[1::-1]) or platform.processor()}, {torch.get_num_threads()} threads"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--presets", nargs="+", default=["kan-64", "mlp-128-128"], choices=[*PRESETS, "small:kan"])
    parser.add_argument("--tasks", nargs="+", default=["train", "rollout"], choices=["train", "rollout"])
    parser.add_argument("--particles", nargs="+", type=int, default=[1000], help="in a step")
    parser.add_argument("--dims", nargs="+", type=int, default=[2], choices=[2, 3])
    parser.add_argument(
        "--contenders", nargs="+", default=["eager", "compiled", "fp32"],
        help="the baseline: eager, compiled; gns-kan: fp32, tf32, bf16, each also with :torch, :triton, "
        ":checkpoint, or :unrecorded for no CUDA graphs",
    )  # fmt: skip
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=5, help="turns of each contender, of a second or one step")
    parser.add_argument("--own_recipe", action="store_true", help="the preset's network and optimiser; no baseline")
    flags = parser.parse_args()
    if flags.own_recipe and BASELINES & set(flags.contenders):
        parser.error("the baseline has only the plain network and Adam; with --own_recipe, name other --contenders")
    tune_process()  # here for the environment that the contenders inherit
    print(f"{processor(flags.device)}, torch {torch.__version__}\n")
    print("| model | step | particles | contender | edges | ms | peak GB | x compiled | x floor |\n|" + "---|" * 9)
    for values in itertools.product(flags.presets, flags.tasks, flags.particles, flags.dims):
        compare(
            [Case(*values, contender, flags.device, flags.rounds, flags.own_recipe) for contender in flags.contenders]
        )


if __name__ == "__main__":
    main()
