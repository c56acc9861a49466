"""The paper's robustness studies: noisy inputs, Lipschitz constants, and loads beyond those of training."""

import logging
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from deeponet.analysis.errors import mean_error, predict
from deeponet.data.samples import Split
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
    input_distances = pdist(inputs.reshape(len(inputs), -1))
    output_distances = pdist(outputs.reshape(len(outputs), -1))
    distinct = input_distances > 0
    return float((output_distances[distinct] / input_distances[distinct]).max()) if distinct.any() else None


def with_noise(values: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """The values plus independent Gaussian noise of `level` times each sensor's deviation over the samples."""
    return values + level * values.std(axis=0) * rng.standard_normal(values.shape)


def run_studies(model: DeepONet, split: Split, predicted: np.ndarray, problem_name: str) -> dict[str, Any]:
    """Run the studies on the first samples. Those that need new solutions run if a built-in solver made the data."""
    inputs = [values[:MOST_SAMPLES].astype(np.float64) for values in split.flat_inputs()]
    if not split.is_complete() or any(np.isnan(values).any() for values in inputs):
        log.warning("The studies need samples on shared points without gaps, so they are left out")
        return {}
    outputs = {"model": predicted[:MOST_SAMPLES], "true": split.outputs[:MOST_SAMPLES]}
    results: dict[str, Any] = {
        "lipschitz": {name: lipschitz_constant(np.hstack(inputs), values) for name, values in outputs.items()}
    }
    if problem_name == "custom":
        return results
    problem = problem_named(problem_name)
    if not _solver_made(problem, inputs, split):
        log.warning(
            "The %s solver does not reproduce %s, so the noise and load studies are left out", problem_name, split.where
        )
        return results

    def error(changed: list[np.ndarray]) -> float | None:
        return mean_error(predict(model, changed, problem.points), problem.solve(*changed))

    rng = np.random.default_rng(0)
    results["noise"] = {}
    with progress_bar("Solving noisy inputs", len(NOISE_PERCENTS)) as bar:
        for level in NOISE_PERCENTS:
            results["noise"][str(level)] = error([with_noise(values, level / 100, rng) for values in inputs])
            bar.update()
    if problem.load is not None:
        inputs[problem.load] *= LOAD_FACTOR
        results["tenfold_load"] = error(inputs)
    return results


def _solver_made(problem: Problem, inputs: list[np.ndarray], split: Split) -> bool:
    """Whether the problem's solver gives the split's first outputs from its first inputs."""
    sensors = [values.shape[1] for values in problem.draw(np.random.default_rng(0), 1)]
    if sensors != [values.shape[1] for values in inputs] or len(problem.points) != split.outputs.shape[1]:
        return False
    try:
        solved = problem.solve(*[values[:4] for values in inputs])
    except np.linalg.LinAlgError:
        return False
    truth = split.outputs[:4]
    return solved.shape == truth.shape and np.allclose(solved, truth, rtol=0, atol=1e-5 * abs(truth).max())
