"""A rollout's time and memory as the particles and the box grow. Each case has a process of its own."""

import argparse
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
from measuring import load_model, print_table, rolled_out, rounded, timed
from problems import standing_column

from gns_kan.runtime.process import tune_process

STEPS = 4
WIDENINGS = 1, 100


def run(flags: argparse.Namespace) -> None:
    simulator = load_model(flags.model)
    frames = STEPS * simulator.frames_per_step
    print(
        f"{flags.model} in {simulator.dim}D: `rollout` over the first {frames} frames of a column's collapse. "
        "Times are CPU ns for a particle and a frame. The peak of memory includes the libraries and those frames.\n"
    )
    cases = [(particles, widening) for particles in flags.particles for widening in WIDENINGS]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tune_process, max_tasks_per_child=1) as pool:
        rounds = [[pool.submit(measure, flags.model, *case).result() for case in cases] for _ in range(flags.rounds)]
    results = np.median(rounds, axis=0)
    rows = (
        [f"{count:,.0f}", rounded(width), rounded(first * 1e9), rounded(later * 1e9), f"{peak / 1e9:.2f}"]
        for count, width, first, later, peak in results
    )
    print_table(["Particles", "Box, m wide", "First rollout", "Later ones", "Peak GB"], rows)


def measure(model: str, particles: int, widening: int) -> tuple[int, float, float, float, int]:
    """The particles, the box's width, two times for a particle and a frame, and the peak of memory in bytes.

    The first rollout also pays the system for memory that the process has never touched.
    """
    simulator = load_model(model)
    rolled_out(simulator, standing_column(simulator.calibration, 1000), simulator.frames_per_step)  # loads the kernels
    column = standing_column(simulator.calibration, particles)
    column = replace(column, bounds=column.bounds * widening)
    frames = STEPS * simulator.frames_per_step
    first, later = (
        timed(lambda: len(rolled_out(simulator, column, frames)), least_seconds)[1] / column.count / frames
        for least_seconds in (0, 3)
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return column.count, np.ptp(column.bounds[0]), first, later, peak
