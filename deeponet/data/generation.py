"""Datasets of the built-in problems."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from deeponet.data.arrays import check_size, write_arrays
from deeponet.data.settings import SAMPLES, data_of
from deeponet.problems import problem_named
from gns_kan.runtime.progress import progress_bar
from gns_kan.runtime.results import open_empty_folder

BLOCK = 50
"""Samples that are solved together."""


def generate(name: str, folder: Path, counts: Mapping[str, int] | None = None, seed: int = 0) -> dict[str, int]:
    """Write train.npz, valid.npz and test.npz in float32, and return their numbers of samples.

    Each split has its own random stream, so the size of one does not change another.
    """
    problem = problem_named(name)
    data = data_of(name, {})
    counts = {**SAMPLES[name], **(counts or {})}
    widths = [array.shape[1] for array in problem.draw(np.random.default_rng(seed), 1)]
    widths += [len(problem.points)] * len(data.outputs)
    check_size(max(counts.values()) * sum(widths), "ask for fewer samples")
    files = [f"{split}.npz" for split in counts]
    with open_empty_folder(folder, files) as results, progress_bar(f"Solving {name}", sum(counts.values())) as bar:
        for stream, (split, count) in enumerate(counts.items()):
            rng = np.random.default_rng([seed, stream])
            arrays = [np.empty((count, width), np.float32) for width in widths]
            for start in range(0, count, BLOCK):
                inputs = problem.draw(rng, min(BLOCK, count - start))
                fields = np.moveaxis(problem.solve(*inputs), 2, 0)
                for array, block in zip(arrays, [*inputs, *fields], strict=True):
                    array[start : start + BLOCK] = block
                bar.update(len(inputs[0]))
            named = dict(zip([*data.inputs, *data.outputs, *data.points], [*arrays, problem.points], strict=True))
            write_arrays(results.staging / f"{split}.npz", named)
        results.publish()
    return counts
