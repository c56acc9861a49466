"""How well outside forces are learned with no flag: python tools/benchmark_forces.py [STEPS] [FORCE-SETTING ...]

Blocks of particles move under a drag and gravity, or in a rotating frame. The motion is the same in each setting:
`free`; `floor`, with a row of wall particles out of reach; `masses`, with a mass for each particle; and `bed`, with
wall particles all over the box, which do nothing but leave no free flight.
"""

import contextlib
import io
import json
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.linalg import expm

from gns_kan.commands import main
from gns_kan.data.dataset import write_dataset
from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import KINEMATIC, SAND, Trajectory

DT, SPACING, SPIN, DRAG = 0.01, 0.02, 1.5, 3.0
GRAVITY = {"drag": [0.0, -2.0], "rotation": [0.0, 0.0]}
SETTINGS = ("free", "floor", "masses", "bed")


def one_frame(force: str) -> np.ndarray:
    """Takes (x, y, vx, vy, 1) exactly one frame further."""
    rates = np.zeros((5, 5))
    rates[:2, 2:4] = np.eye(2)
    rates[2:4, 4] = GRAVITY[force]
    if force == "drag":
        rates[2:4, 2:4] = -DRAG * np.eye(2)
    else:
        rates[2:4, :2] = SPIN**2 * np.eye(2)
        rates[2:4, 2:4] = 2 * SPIN * np.array([[0, 1], [-1, 0]])
    return expm(rates * DT)


def trajectory(force: str, setting: str, seed: int, frames: int = 50) -> Trajectory:
    random = np.random.default_rng(seed)
    block = (np.indices((8, 8)).reshape(2, -1).T + random.uniform(-0.2, 0.2, (64, 2))) * SPACING
    block += random.uniform(-0.3, 0.15, 2)
    state = np.column_stack([block, np.tile(random.uniform(-0.6, 0.6, 2), (64, 1)), np.ones(64)])
    positions = np.stack([state @ np.linalg.matrix_power(one_frame(force), k).T for k in range(frames)])[..., :2]
    walls = np.empty((0, 2))
    if setting == "floor":
        walls = np.column_stack([np.arange(-1, 1, SPACING), np.full(100, -0.98)])
    if setting == "bed":
        walls = np.indices((10, 10)).reshape(2, -1).T * 0.16 - 0.72
    positions = np.concatenate([positions, np.broadcast_to(walls, (frames, *walls.shape))], axis=1)
    types = np.r_[np.full(64, SAND), np.full(len(walls), KINEMATIC)]
    mass = random.uniform(0.9, 1.1, 64) if setting == "masses" else None
    return Trajectory.checked("block", positions, types, None, mass)


def write(folder: Path, force: str, setting: str, train: int = 24) -> Path:
    seeds = {"train": range(train), "valid": range(100, 104), "test": range(200, 208)}
    splits = {split: [trajectory(force, setting, seed) for seed in seeds[split]] for split in seeds}
    statistics = motion_statistics(splits["train"])
    metadata = Metadata(bounds=[[-1.0, 1.0]] * 2, radius=0.035, periodic=[False] * 2, dt=DT, **statistics)
    write_dataset(folder, splits, replace(metadata, gravity=GRAVITY[force]), "h5")
    return folder


def error(folder: Path, force: str, setting: str, steps: int, *flags: str) -> float:
    """The test rollout MSE of the moving particles."""
    data = write(folder / "data", force, setting)
    common = [f"--data_path={data}", f"--model_path={folder}"]
    with contextlib.redirect_stdout(io.StringIO()):
        main(["train", *common, "--preset=small", f"--ntraining_steps={steps}", "--validation_interval=0", *flags])
        main(["evaluate", *common, f"--output_path={folder}", "--input_noise=0", "--one_step_frames=1"])
    moving_share = trajectory(force, setting, 0).moving.mean()
    return json.loads((folder / "metrics.json").read_text())["rollout_mse"] / moving_share


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 1000
    for case in sys.argv[2:] or [f"{force}-{setting}" for force in GRAVITY for setting in SETTINGS]:
        with TemporaryDirectory() as scratch:
            print(f"| {case} | {error(Path(scratch), *case.split('-'), steps):.1e} |", flush=True)
