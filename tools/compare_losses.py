"""Show that a change leaves training as it was: seeded runs of this checkout beside those of another.

git worktree add /tmp/before HEAD
python tools/compare_losses.py /tmp/before DATASET
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

RUNS = {
    "small-mlp": ["--preset=small"],
    "small-kan": ["--preset=small", "--use_kan=1"],
    "kan-64": ["--preset=kan-64"],
    "unrolled": ["--preset=small", "--unroll_steps=3", "--one_step_share=0"],
}


def losses(checkout: Path, data: Path, flags: list[str]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gns_kan", "train", f"--data_path={data}", f"--model_path={folder}", *flags]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.DEVNULL)
        events = EventAccumulator(folder).Reload()
        return np.array([event.value for event in events.Scalars("train/loss")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=RUNS)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    common = [f"--ntraining_steps={arguments.steps}", "--validation_interval=0", "--device=cpu"]
    for name in arguments.runs:
        before, now = (
            losses(checkout.resolve(), arguments.data.resolve(), [*RUNS[name], *common])
            for checkout in (arguments.checkout, Path(__file__).parents[1])
        )
        gap = np.abs(now / before - 1).max()
        print(f"{name}: {len(now)} losses, from {now[0]:.6g} to {now[-1]:.6g}; largest relative difference {gap:.2g}")


if __name__ == "__main__":
    main()
