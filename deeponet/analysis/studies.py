"""The paper's robustness studies: noisy inputs, Lipschitz constants, and loads beyond those of training."""

import logging
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from deeponet.analysis.errors import mean_error, predict
from deeponet.data.splits import Split
from deeponet.model.network import DeepONet
from deeponet.problems import problem_named
from deeponet.problems.problem import Problem
from gns_kan.runtime.progress import progress_bar

log = logging.getLogger(__name__)

NOISE_PERCENTS = 1, 5, 10
LOAD_FACTOR = 10
MOST_SAMPLES = 500


def lipschitz_constant(inputs: np.ndarray, outputs: np.ndarray) -> float | None:
    """The largest `|G(a) - G(b)| / |a - b|` over pairs of distinct rows, in Euclidean norms."""
    near, far = (pdist(each.reshape(len(each), -1)) for each in (inputs, outputs))
    return float((far[near > 0] / near[near > 0]).max()) if near.any() else None


def with_noise(values: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Plus independent Gaussian noise of `level` times each sensor's deviation over the samples."""
    return values + level * values.std(axis=0) * rng.standard_normal(values.shape)


def run_studies(model: DeepONet, split: Split, predicted: np.ndarray, problem_name: str) -> dict[str, Any]:
    """On the first samples. Those studies that need new solutions run if a built-in solver made the data."""
    inputs = [each[:MOST_SAMPLES].astype(np.float64) for each in split.flat_inputs()]
    outputs = {"model": predicted[:MOST_SAMPLES], "true": split.outputs[:MOST_SAMPLES]}
    results: dict[str, Any] = {
        "lipschitz": {name: lipschitz_constant(np.hstack(inputs), each) for name, each in outputs.items()}
    }
    if problem_name == "custom":
        return results
    problem = problem_named(problem_name)
    if not _solves(problem, inputs, split):
        log.warning(
            "The %s solver does not reproduce %s, so the noise and load studies are left out", problem_name, split.where
        )
        return results

    def error(changed: list[np.ndarray]) -> float | None:
        return mean_error(predict(model, changed, problem.points), problem.solve(*changed))

    rng, results["noise"] = np.random.default_rng(0), {}
    with progress_bar("Solving noisy inputs", len(NOISE_PERCENTS)) as bar:
        for level in NOISE_PERCENTS:
            results["noise"][str(level)] = error([with_noise(each, level / 100, rng) for each in inputs])
            bar.update()
    if problem.load is not None:
        inputs[problem.load] *= LOAD_FACTOR
        results["tenfold_load"] = error(inputs)
    return results


def _solves(problem: Problem, inputs: list[np.ndarray], split: Split) -> bool:
    ours = [each.shape[1] for each in problem.draw(np.random.default_rng(0), 1)]
    if ours != [each.shape[1] for each in inputs] or len(problem.points) != split.outputs.shape[1]:
        return False
    try:
        solved, truth = problem.solve(*[each[:4] for each in inputs]), split.outputs[:4]
    except np.linalg.LinAlgError:
        return False
    return solved.shape == truth.shape and np.allclose(solved, truth, rtol=0, atol=1e-5 * abs(truth).max())
