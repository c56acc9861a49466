"""Time one second of physics by the MPM solver and by simulators, on one thread each."""

import timeit
from itertools import islice

import numpy as np
import torch

from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import SAND, Trajectory
from gns_kan.model.calibration import Calibration
from gns_kan.model.networks import build_simulator
from gns_kan.model.settings import Architecture
from gns_kan.mpm.settings import Material
from gns_kan.mpm.solver import simulate
from gns_kan.rollout import rollout
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.settings import build
from gns_kan.train.settings import PRESETS

DT, CELL, COLUMN = 0.0025, 1 / 64, (32, 64)  # s, m and particles, as in generated sand

tune_process()
torch.set_num_threads(1)
start = (np.indices(COLUMN).reshape(2, -1).T + 0.5) * CELL / 2


def solve(modulus: float, frames: int) -> np.ndarray:
    box = {"bounds": [[0, 1]] * 2, "cell": 1 / 64, "dt": DT, "gravity": (0, -9.81)}
    solution = simulate(start, 0 * start, Material(youngs_modulus=modulus), **box)
    return np.stack([frame["positions"] for frame in islice(solution, frames + 1)])


def seconds(work, frames: int) -> float:
    """For a second of physics."""
    return min(timeit.repeat(work, number=1, repeat=3)) / frames / DT


scene = Trajectory.checked("column", solve(2e6, 40), SAND)
metadata = Metadata(bounds=[[0, 1]] * 2, radius=0.96 * CELL, periodic=[False] * 2, **motion_statistics([scene]))
print(f"{len(start):,} particles\n\n| | seconds | with --frame_stride 4 |\n|---|---|---|")
for modulus in (2e6, 2e8, 2e10):
    print(f"| MPM, E = {modulus:g} Pa | {seconds(lambda modulus=modulus: solve(modulus, 4), 4):.1f} | |")
for preset, use_kan in [("small", 0), ("small", 1), ("mlp-128-128", 0), ("kan-64", 1)]:
    architecture = build(Architecture, PRESETS[preset] | {"use_kan": use_kan})
    simulator = build_simulator(architecture, Calibration(metadata=metadata, noise_std=0))
    arguments = simulator, scene.positions[-6:].swapaxes(0, 1), scene.particle_types, 2
    time = seconds(lambda arguments=arguments: rollout(*arguments), 2)
    print(f"| {preset}{[' MLP', ' KAN'][use_kan] * (preset == 'small')} | {time:.1f} | {time / 4:.1f} |")
