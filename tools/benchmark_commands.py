"""The CPU time and peak memory of whole commands, start-up included, on a usual input and on a large one. For Linux.

python tools/benchmark_commands.py FOLDER [--only render predict] [--baseline CHECKOUT]

The inputs are made in FOLDER, which takes a few minutes and 1 GB, and are used again by later calls. Each command's
last results stay there too. With a baseline, that checkout's commands take turns with this one's.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
FRICTION = "--vary soil.friction_angle=18:40"
SLOPE = f"--model_file soil-2d --scene {shlex.quote(str(ROOT / 'examples/field/slope.yaml'))} {FRICTION}"
VALLEY = f"--model_file soil-3d --scene {shlex.quote(str(ROOT / 'examples/field/valley.yaml'))}"
PREDICT = "deeponet predict --model_path operator"
ROUNDS = 3
"""The first may have to compile kernels, which the median leaves out."""
MOST_SECONDS = 40
"""A case that has taken so much CPU time gets no further round."""


class Case(NamedTuple):
    label: str
    command: str
    """What follows `python -m`. It ends with the flag that takes the result's path."""
    result: str = "result"


CASES = [
    Case("`convert`, 2,000 grains in 500 frames", "gns_kan convert small.dump --split train --output_path"),
    Case("`convert`, 20,000 grains in 500 frames", "gns_kan convert large.dump --split train --output_path"),
    Case("`inspect`, 52 trajectories", "gns_kan inspect sand --output_file", "result.png"),
    Case("`inspect`, 484 trajectories", "gns_kan inspect sand10 --output_file", "result.png"),
    Case("`evaluate`, `fast` on 8 trajectories", "gns_kan evaluate --model_path fast --data_path sand --output_path"),
    Case("`evaluate`, `fast` on 80", "gns_kan evaluate --model_path fast --data_path sand10 --output_path"),
    Case("`render`, one rollout of sand", "gns_kan render rollouts/rollout_ex0.h5 --output_path"),
    Case("`render`, 8 of them", "gns_kan render rollouts --output_path"),
    Case("`render`, the valley in 3D", "gns_kan render valley/valley.h5 --output_path"),
    Case("`render`, the valley for ParaView", "gns_kan render valley/valley.h5 --format vtu --output_path"),
    Case("`invert`, the slope, 12 rollouts", f"gns_kan invert {SLOPE} --observed travel=18 --samples 4 --output_path"),
    Case("`invert`, 120 rollouts", f"gns_kan invert {SLOPE} --observed travel=18 --samples 40 --output_path"),
    Case("`ensemble`, the slope, 10 members", f"gns_kan ensemble {SLOPE} --samples 10 --output_path"),
    Case("`ensemble`, 100 members", f"gns_kan ensemble {SLOPE} --samples 100 --output_path"),
    Case("`predict`, 20 samples at 10,201 points", f"{PREDICT} --output_file", "result.npz"),
    Case("`predict`, 200 samples at 100,000 points", f"{PREDICT} --data_path many.npz --output_file", "result.npz"),
    Case("`predict`, 1 sample at 1,000,000 points", f"{PREDICT} --data_path one.npz --output_file", "result.npz"),
]


def run(command: str, checkout: Path = ROOT) -> tuple[float, float]:
    """Its user and system time in seconds, and its peak memory in MB."""
    words = [sys.executable, "-m", *shlex.split(command)]
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def write_grains(path: str, particles: int) -> None:
    """In a process of its own, as a child's peak memory is at least its parent's."""
    program = f"import benchmark_data as b; b.write_dump(b.Path({path!r}), {particles}, 500, [], 1)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(ROOT / "tools")}, check=True)


def write_query(path: str, samples: int, points: int) -> None:
    """Training inputs of the Burgers model, and so many random `points`."""
    inputs = np.load("burgers/train.npz")["u0"][:samples]
    np.savez(path, u0=inputs, x=np.random.default_rng(0).random((points, 2)))


INPUTS: dict[str, str | Callable[[str], None]] = {
    "small.dump": lambda path: write_grains(path, 2000),
    "large.dump": lambda path: write_grains(path, 20_000),
    "sand": "gns_kan generate sand --train 40 --valid 4 --test 8 --output_path",
    "sand10": "gns_kan generate sand --train 400 --valid 4 --test 80 --output_path",
    "fast": "gns_kan train --preset fast --ntraining_steps 600 --data_path sand --model_path",
    "rollouts": "gns_kan rollout --model_path fast --data_path sand --output_path",
    "valley": f"gns_kan rollout {VALLEY} --output_path",
    "burgers": "deeponet generate burgers --train 300 --valid 20 --test 20 --output_path",
    "operator": "deeponet train burgers --data_path burgers --hidden 128 128 --ntraining_steps 200 --model_path",
    "one.npz": lambda path: write_query(path, 1, 1_000_000),
    "many.npz": lambda path: write_query(path, 200, 100_000),
}


def make_inputs() -> None:
    for name, maker in INPUTS.items():
        if Path(name).exists():
            continue
        if isinstance(maker, str):
            run(f"{maker} {name}")
        else:
            maker(name)


def measure(number: int, checkouts: dict[str, Path]) -> str:
    """A row of the table: for each checkout, the medians over the rounds."""
    case = CASES[number]
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in checkouts}
    for _ in range(ROUNDS):
        for name, checkout in checkouts.items():
            folder = Path("results", name, str(number))
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            runs[name].append(run(f"{case.command} {folder / case.result}", checkout))
        if sum(seconds for figures in runs.values() for seconds, _ in figures) > MOST_SECONDS:
            break
    cells = ["{:.2f} | {:.0f}".format(*np.median(figures, axis=0)) for figures in runs.values()]
    return f"| {case.label} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose labels have any of these texts")
    parser.add_argument("--baseline", type=Path, help="another checkout of the project")
    options = parser.parse_args()
    checkouts = {"ours": ROOT}
    if options.baseline:
        checkouts["baseline"] = options.baseline.resolve()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)
    make_inputs()
    print("| Command |" + "".join(f" Seconds, {name} | Peak MB |" for name in checkouts))
    print("|---|" + "---|---|" * len(checkouts))
    for number, case in enumerate(CASES):
        if any(text in case.label for text in options.only):
            print(measure(number, checkouts), flush=True)


if __name__ == "__main__":
    main()
