"""CPU time, and tables of it."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from problems import Problem

import gns_kan
from gns_kan.data.metadata import FRICTION
from gns_kan.model.simulator import Simulator
from gns_kan.rollout import rollout
from gns_kan.runtime.errors import InputError


def timed[Result](work: Callable[[], Result], least_seconds: float = 0.1) -> tuple[Result, float]:
    """The result of `work`, and its CPU seconds. Short work is repeated, and its mean time counts."""
    start = time.process_time()
    calls = 1
    result = work()
    while time.process_time() - start < least_seconds:
        result = work()
        calls += 1
    return result, (time.process_time() - start) / calls


def load_model(name: str) -> Simulator:
    """Refuses a model for which our solver has no counterpart."""
    simulator = gns_kan.load(name)
    metadata = simulator.calibration.metadata
    if not (metadata.dt and metadata.spacing):
        raise InputError(f"{name}: its training data gave no dt or no particle spacing, which the solver needs")
    if any(metadata.periodic) or simulator.calibration.material_names not in ([], [FRICTION]):
        raise InputError(f"{name}: the solver has no periodic axes, and no material feature but {FRICTION}")
    logging.getLogger("gns_kan").setLevel(logging.ERROR)  # a rollout still looks for trouble, but need not tell it
    return simulator


def rolled_out(simulator: Simulator, problem: Problem, frames: int) -> np.ndarray:
    """[frames, particles, dim], through the public `rollout` with all its checks."""
    types, material = problem.particles(simulator.material_features)
    return rollout(simulator, problem.history.swapaxes(0, 1), types, frames, material, problem.bounds).numpy()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("|", " | ".join(headings), "|")
    print("|" + "---|" * len(headings))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()


def rounded(value: float) -> str:
    """To three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"
