"""Datasets of thrown blocks, and tiny models of them, made through the commands."""

import json
from dataclasses import replace

import h5py
import numpy as np

from gns_kan.commands import main
from gns_kan.data.dataset import write_dataset
from gns_kan.data.metadata import Metadata
from gns_kan.data.statistics import motion_statistics
from gns_kan.data.trajectory import Trajectory
from tests.train.runs import flags

DT, SPACING = 0.01, 0.02


def block(seed, gravity=(0, -9.81), spacing=SPACING, material=None, mass=None, kind=6, frames=16):
    """64 particles in flight, far from the walls of a box 2 across. `material` and `mass` take a generator."""
    random, time = np.random.default_rng(seed), DT * np.arange(frames)[:, None, None]
    start = (np.indices((8, 8)).reshape(2, -1).T + random.uniform(-0.1, 0.1, (64, 2))) * spacing + 1
    positions = start + random.uniform(-1, 1, 2) * time + np.array(gravity) * time**2 / 2
    return Trajectory.checked("block", positions, kind, material and material(random), mass and mass(random))


def blocks(folder, metadata=None, **changes):
    """Writes a dataset. Its metadata has the blocks' gravity, unless `metadata` says otherwise."""
    splits = {"train": range(4), "valid": [10], "test": [20, 21]}
    splits = {split: [block(seed, **changes) for seed in seeds] for split, seeds in splits.items()}
    statistics = motion_statistics(splits["train"]) | {"acc_std": [5e-6, 5e-6]}
    known = Metadata(bounds=[[0.0, 2.0]] * 2, radius=0.035, periodic=[False] * 2, dt=DT, **statistics)
    write_dataset(folder, splits, replace(known, gravity=list(changes.get("gravity", (0, -9.81)))), "h5")
    fields = json.loads((folder / "metadata.json").read_text())
    (folder / "metadata.json").write_text(json.dumps(fields | (metadata or {})))
    return folder


def trained(data, folder, *more, steps=2):
    """The file of a tiny model."""
    assert main(["train", *flags(data, folder, "--use_kan=0", f"--ntraining_steps={steps}", *more)]) == 0
    return folder / f"model-{steps}.pt"


def predicted(model, data, folder):
    """The first test trajectory's rollout."""
    assert main(["rollout", f"--model_file={model}", f"--data_path={data}", f"--output_path={folder}"]) == 0
    with h5py.File(folder / "rollout_ex0.h5") as file:
        return file["predicted_rollout"][:]
