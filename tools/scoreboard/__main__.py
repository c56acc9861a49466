"""Set trained models beside our MPM solver, by CPU time on one thread, and print Markdown tables.

    python tools/scoreboard speed MODEL --cpp
    python tools/scoreboard scale MODEL
    python tools/scoreboard accuracy DATA MODEL... --figure scoreboard.png

A MODEL is a checkpoint's file, or `pretrained`.
"""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.process import tune_process


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, got {text}")
    return int(text)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)

    speed = jobs.add_parser("speed", help="the time of a frame, beside the solver's")
    speed.add_argument("model")
    speed.add_argument("--cpp", action="store_true", help="time the C++ wrapper on both exports too")
    speed.add_argument("--particles", nargs="+", type=positive, default=[2_000, 10_000, 100_000])
    speed.add_argument("--rounds", type=positive, default=3)

    scale = jobs.add_parser("scale", help="time and memory, as the particles and the box grow")
    scale.add_argument("model")
    scale.add_argument("--particles", nargs="+", type=positive, default=[10_000, 1_000_000])
    scale.add_argument("--rounds", type=positive, default=1)

    accuracy = jobs.add_parser("accuracy", help="error against time, beside the solver made cheaper")
    accuracy.add_argument("data", type=Path, help="a dataset from gns-kan generate")
    accuracy.add_argument("models", nargs="+", metavar="[NAME=]MODEL")
    accuracy.add_argument("--split", choices=["test", "valid"], default="test")
    accuracy.add_argument("--scenes", type=positive, help="use only the first so many")
    accuracy.add_argument("--enlarge", type=float, default=1, help="draw new scenes, so many times as wide and tall")
    accuracy.add_argument("--all", action="store_true", help="list every setting of the solver")
    accuracy.add_argument("--figure", type=Path, help="draw error against time in this file")

    for job in speed, accuracy:
        job.add_argument("--cache", type=Path, default=Path("build/scoreboard"), help="keeps what is slow to make")
    return parser.parse_args()


if __name__ == "__main__":
    flags = parse_flags()
    for library in "OMP", "MKL", "OPENBLAS", "NUMBA":  # before they are imported, and for child processes too
        os.environ[f"{library}_NUM_THREADS"] = "1"
    tune_process()
    try:
        import_module(flags.job).run(flags)
    except InputError as error:
        sys.exit(f"Error: {error}")
