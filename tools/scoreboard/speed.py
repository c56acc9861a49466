"""The time of a frame on collapsing columns: the solver's, a Python rollout's and the C++ wrapper's."""

import argparse
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from measuring import load_model, print_table, rolled_out, rounded, timed
from problems import Problem, standing_column
from solvers import Cheapening, CheapSolver, solution
from wrapper import FORMATS, Wrapper

from gns_kan.data.trajectory import INITIAL_FRAMES
from gns_kan.model.simulator import Simulator
from gns_kan.mpm.scenes import G

MOST_FRAMES = 192
"""About as many as a generated trajectory has. A slow model gets fewer, so that a rollout takes about a second."""
PREPARING_PARTICLES = 1000


def run(flags: argparse.Namespace) -> None:
    simulator = load_model(flags.model)
    wrapper = Wrapper(simulator, flags.cache) if flags.cpp else None
    names = ["`rollout`", *(f"C++, {name}" for name in FORMATS.values() if wrapper)]
    print(
        f"{flags.model} in {simulator.dim}D, beside our solver at 2 MPa. All start in the middle of a column's "
        "collapse. The solver takes a few frames, in a box that just holds the material. Times are CPU ns for a "
        f"particle and a frame, the median of {flags.rounds} rounds.\n"
    )
    headings = ["Particles", "Our solver", "Frames of the model"]
    for name in names:
        headings += [name, "Times faster"]
    print_table(headings, (row(simulator, wrapper, particles, flags.rounds) for particles in flags.particles))


def row(simulator: Simulator, wrapper: Wrapper | None, particles: int, rounds: int) -> list[str]:
    problem = in_mid_flow(standing_column(simulator.calibration, particles))
    frames = affordable_frames(simulator, problem)
    timers = [solver_timer(problem), lambda: timed(partial(rolled_out, simulator, problem, frames), 0.3)[1] / frames]
    if wrapper:
        timers += [partial(wrapper.frame_seconds, kind, problem, frames) for kind in FORMATS]
    solver, *models = np.median([[timer() for timer in timers] for _ in range(rounds)], axis=0) * 1e9 / problem.count
    cells = [f"{problem.count:,}", rounded(solver), str(frames)]
    for model in models:
        cells += [rounded(model), rounded(solver / model)]
    return cells


def in_mid_flow(column: Problem) -> Problem:
    """The column after the time sqrt(height / g), when all of it flows. A coarse solver takes it there."""
    frames = max(INITIAL_FRAMES, round(math.sqrt(column.history[0, :, 1].max() / G) / column.dt))
    resolution = min(1, (PREPARING_PARTICLES / column.count) ** (1 / column.dim))
    solver = CheapSolver(column, Cheapening(resolution, stiffness=0.5), frames)
    return replace(column, history=solver.frames_of(solver.solve(), frames + 1 - INITIAL_FRAMES).astype(np.float32))


def affordable_frames(simulator: Simulator, problem: Problem) -> int:
    """Whole steps of the network. Finding them also warms the model up."""
    step = simulator.frames_per_step
    rolled_out(simulator, problem, step)
    frames = step
    while frames < MOST_FRAMES and timed(partial(rolled_out, simulator, problem, frames), 0)[1] < 0.5:
        frames *= 4
    return min(frames, math.ceil(MOST_FRAMES / step) * step)


def solver_timer(problem: Problem) -> Callable[[], float]:
    """Gives the seconds of a frame. The solver's set-up and its first frame are not counted."""
    upper = (np.ceil(problem.history[-1].max(axis=0) / problem.cell) + 2) * problem.cell
    frames = solution(replace(problem, bounds=np.column_stack([problem.bounds[:, 0], upper])))
    list(islice(frames, 2))
    count = max(1, 20_000 // problem.count)
    return lambda: timed(lambda: list(islice(frames, count)), 0)[1] / count
