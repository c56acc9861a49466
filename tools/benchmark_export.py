"""Time a step of the C++ rollout example in both formats, beside our Python rollout and the compiled baseline.

    python tools/benchmark_export.py BUILD/rollout FOLDER --particles 1000 20000

The exports are made in FOLDER unless they are there. Contenders take turns, and the best step of each counts.
"""

import argparse
import re
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import psutil
import torch
from benchmark import NOISE_STD, Case, baseline_step, our_step, processor, workload

import gns_kan
from gns_kan.export.writing import export
from gns_kan.model.calibration import Calibration
from gns_kan.model.networks import build_simulator
from gns_kan.runtime.process import tune_process


def in_cpp(program: Path, file: Path, scene: np.ndarray, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/scene.txt", scene)
        output = subprocess.check_output([program, file, f"{folder}/scene.txt", str(steps), f"{folder}/out"], text=True)
    return min(map(float, re.findall(r"took (\S+) s", output)))


def memory(program: Path, file: Path) -> None:
    """Print the program's resident memory along 10,000 steps of the pretrained model, on a column of 200 particles."""
    if not file.exists():
        export(gns_kan.load("pretrained"), file, file.suffix[1:])
    column = (np.indices([10, 20]).reshape(2, -1).T + 0.5) / 128
    scene = np.column_stack([np.full(200, 6), np.full(200, 0.6), *[column] * 6])
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/scene.txt", scene)
        command = [program, file, f"{folder}/scene.txt", "10001", f"{folder}/out"]
        with psutil.Popen(command, stdout=subprocess.PIPE) as run:
            for step, _ in enumerate(run.stdout):
                if step in (100, 1000, 5000, 9900):
                    print(f"{file.name}, step {step}: {run.memory_info().rss / 1e6:.1f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", default="kan-64")
    parser.add_argument("--particles", nargs="+", type=int, default=[1000])
    parser.add_argument("--contenders", nargs="+", default=["compiled", "fp32", "torchscript", "aoti"])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--memory", action="store_true", help="follow memory over 10,000 steps instead")
    flags = parser.parse_args()
    if flags.memory:
        for kind in ("torchscript", "aoti"):
            memory(flags.program, flags.folder / f"pretrained.{kind}")
        return
    tune_process()
    print(
        f"{processor('cpu')}, torch {torch.__version__}; ms a step\n\n| particles |", " | ".join(flags.contenders), "|"
    )
    for count in flags.particles:
        case, steps = Case(flags.preset, "rollout", count, 2, "fp32", "cpu", 1), 3 if count < 10_000 else 1
        trajectories, metadata, _ = workload(case)
        scene, timers = np.column_stack([trajectories[0].particle_types, *trajectories[0].positions[:6]]), {}
        for name in flags.contenders:
            if name in ("torchscript", "aoti"):
                # The walls of the largest scene, so that one export serves all sizes.
                file, walls = flags.folder / f"{flags.preset}.{name}", workload(case._replace(particles=20_000))[1]
                if not file.exists():
                    export(
                        build_simulator(case.architecture, Calibration(metadata=walls, noise_std=NOISE_STD)), file, name
                    )
                timers[name] = lambda file=file, scene=scene, steps=steps: in_cpp(flags.program, file, scene, steps)
            else:
                step = (our_step if name == "fp32" else baseline_step)(
                    case._replace(contender=name), trajectories, metadata
                )
                step()
                timers[name] = lambda step=step, steps=steps: min(timeit.repeat(step, number=1, repeat=steps))
        rounds = [[timer() for timer in timers.values()] for _ in range(flags.rounds)]
        print(f"| {count:,} |", " | ".join(f"{1e3 * best:,.1f}" for best in np.min(rounds, axis=0)), "|", flush=True)


if __name__ == "__main__":
    main()
