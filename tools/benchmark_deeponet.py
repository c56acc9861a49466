"""Time a `kan-deep` training step beside the same step with recursive splines, or a query of a million points.

python tools/benchmark_deeponet.py step
python tools/benchmark_deeponet.py query MODEL
"""

import copy
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

import deeponet
from deeponet.data.generation import generate
from deeponet.data.settings import SAMPLES, data_of
from deeponet.data.splits import read_split
from deeponet.model.network import DeepONet
from deeponet.model.settings import Architecture
from deeponet.train.settings import Recipe, with_preset
from deeponet.train.start import new_model, prepare_examples
from deeponet.train.stepper import Stepper
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.settings import build

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import reference

CPU = torch.device("cpu")


def with_recursive_splines(model: DeepONet) -> DeepONet:
    """Only the layers differ: the baseline too evaluates its trunk once a step, and has the same optimiser."""
    plain = copy.deepcopy(model)
    for network in (*plain.branches.networks, plain.trunk.network):
        for index, layer in enumerate(network.layers):
            network.layers[index] = reference.KANLinear(layer.n_in, layer.n_out, layer.grid_size)
    plain.load_state_dict(model.state_dict())
    return plain


def time_steps(problem: str, rounds: int = 30) -> None:
    values = with_preset(problem, "kan-deep", {})
    with tempfile.TemporaryDirectory() as folder:
        generate(problem, Path(folder), {"train": 128, "valid": 1, "test": 1})
        split = read_split(data_of(problem, {"data_path": folder}), "train")
    recipe = build(Recipe, values)
    model, _ = new_model(build(Architecture, values), recipe, split, split, CPU)
    examples = prepare_examples(model, split, None, CPU)
    steppers = [Stepper(each, examples, recipe) for each in (with_recursive_splines(model), model)]
    torch.testing.assert_close(*[stepper(0, 0) for stepper in steppers], rtol=1e-4, atol=0)
    times: list[list[float]] = [[], []]
    for step in range(1, rounds):
        for stepper, taken in zip(steppers, times, strict=True):  # in turns, so that both meet the same machine
            start = time.perf_counter()
            stepper(step, 0)
            taken.append(time.perf_counter() - start)
    plain, ours = (1e3 * statistics.median(taken) for taken in times)
    print(f"| {problem} | {plain:.1f} | {ours:.1f} | {plain / ours:.1f} |", flush=True)


def time_query(path: str) -> None:
    model = deeponet.load(path)
    inputs, points = [each.mean[None] for each in model.encoders], torch.rand(1_000_000, model.dim)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    model(inputs, points)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"{time.perf_counter() - start:.1f} s, and the peak memory grew by {grown:.0f} MB")


if __name__ == "__main__":
    tune_process()
    match sys.argv[1:]:
        case ["step"]:
            print("| problem | recursive splines, ms | ours, ms | ratio |\n|---|---|---|---|")
            for name in SAMPLES:
                time_steps(name)
        case ["query", model_path]:
            time_query(model_path)
        case _:
            sys.exit(__doc__)
