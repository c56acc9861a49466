"""Carrying a field from each sample's own points to shared ones, by probabilistic PCA on splines.

Sample i is `w_0(y) + sum over r of z_ir w_r(y)` plus white noise, with splines w and standard normal scores z.
Each round of expectation maximisation infers the scores, and then improves the splines.
The splines' weights have a Gaussian prior whose variances are learned too, so each axis gets the detail that it needs.
The noise is lowered slowly: a fit that is close too early keeps its first, wrong modes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from deeponet.gaps.annealing import best_fit, held_out
from deeponet.gaps.spline_space import SplineSpace

MOST_SAMPLES = 4096
MOST_VALUES = 2**19
"""The modes are learned from at most so many samples and values."""
BLOCK_VALUES = 2**13
MOST_MODES = 128
SPARE_MODES = 48
"""A round keeps this many modes beyond those that the samples' values determine."""
FIRST_NOISE = 0.3
LAST_NOISE = 1e-6
"""Standard deviations, for a field whose own is 1."""
COOLING = 0.8
"""The noise falls by at most this factor in each round."""
SOLVER_STEPS = 10


@dataclass(frozen=True)
class _Posterior:
    """What the values of some samples say about their scores."""

    scores: np.ndarray
    """[samples, 1 + modes], with a 1 for the mean."""
    covariance: np.ndarray
    """[1 + modes, 1 + modes]: that of the scores, summed over the samples."""
    residuals: np.ndarray
    """[samples, points]."""


class _Block:
    """Some samples' `values` [samples, points], with gaps, at `points` [samples, points, dim]."""

    def __init__(self, space: SplineSpace, points: np.ndarray, values: np.ndarray) -> None:
        self.known = ~np.isnan(values)
        self.values = np.nan_to_num(values)
        self.design = space.design(np.nan_to_num(points).reshape(values.size, -1))
        owners = np.repeat(np.arange(values.size) // values.shape[1], np.diff(self.design.indptr))
        self.own_design = sparse.csr_array(
            (self.design.data, self.design.indices + owners * space.size, self.design.indptr),
            shape=(values.size, len(values) * space.size),
        )
        """Gives each sample's values from its own spline."""

    def infer(self, splines: np.ndarray, noise: float) -> tuple[_Posterior, np.ndarray]:
        """The posterior for `splines` [size, 1 + modes], and the descent direction of the expected error."""
        basis = (self.design @ splines).reshape(*self.values.shape, -1)
        basis *= self.known[:, :, None]
        modes = basis[:, :, 1:]
        centred = (self.values - basis[:, :, 0])[:, :, None]
        covariances = np.linalg.inv(modes.mT @ modes / noise**2 + np.eye(modes.shape[2]))
        scores = covariances @ (modes.mT @ centred) / noise**2
        residuals = centred - modes @ scores
        scores = np.insert(scores, 0, 1, axis=1).mT
        gradient = residuals * scores
        gradient[:, :, 1:] -= modes @ covariances
        posterior = _Posterior(scores[:, 0], np.pad(covariances.sum(0), (1, 0)), residuals[:, :, 0])
        return posterior, self.design.T @ gradient.reshape(self.values.size, -1)

    def predict(self, splines: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """[samples, points], at the gaps too."""
        return (self.own_design @ (scores @ splines.T).ravel()).reshape(self.values.shape)

    def curvature(self, splines: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The Hessian of half the squared error, times `splines`."""
        values = self.predict(splines, scores) * self.known
        return (self.own_design.T @ values.ravel()).reshape(len(scores), -1).T @ scores


def carry_to_nodes(points: np.ndarray, values: np.ndarray, nodes: np.ndarray, label: str) -> tuple[np.ndarray, float]:
    """[samples, nodes], and the root mean square error on values held out.

    `values` [samples, points] have gaps, a mean of 0 and a deviation of 1. `points` [samples, points, dim] and
    `nodes` [nodes, dim] lie in the unit box.
    """
    rng = np.random.default_rng(0)
    space = SplineSpace(nodes.shape[1])
    rows = rng.permutation(len(values))[:MOST_SAMPLES, None]
    order = np.argsort(np.isnan(values[rows[:, 0]]) + rng.random((len(rows), values.shape[1])))  # gaps come last
    columns = order[:, : MOST_VALUES // len(rows)]
    (splines, noise), error = best_fit(_rounds(space, points[rows, columns], values[rows, columns], rng), label)
    on_nodes = space.design(nodes) @ splines
    blocks = (_Block(space, points[rows], values[rows]) for rows in _block_rows(values))
    return np.concatenate([block.infer(splines, noise)[0].scores @ on_nodes.T for block in blocks]), error


def _block_rows(values: np.ndarray) -> list[slice]:
    size = max(1, BLOCK_VALUES // values.shape[1])
    return [slice(start, start + size) for start in range(0, len(values), size)]


def _rounds(
    space: SplineSpace, points: np.ndarray, values: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[tuple[np.ndarray, float], np.ndarray]]:
    """For each round: the B-splines' weights and the noise, and the errors on the values held out."""
    held = held_out(~np.isnan(values), rng)
    shown = np.where(held, np.nan, values)
    blocks = [_Block(space, points[rows], shown[rows]) for rows in _block_rows(values)]
    count = np.count_nonzero(~np.isnan(shown))
    spectrum = (1 + space.wavenumbers) ** -4
    variances = np.outer(spectrum / spectrum.sum(), np.full(1 + SPARE_MODES, 1 / SPARE_MODES))
    weights = np.sqrt(variances) * rng.standard_normal(variances.shape)
    weights[:, 0] = 0
    noise = FIRST_NOISE
    while noise > LAST_NOISE:
        splines = space.to_b_splines(weights)
        posteriors = []
        gradient = np.zeros_like(splines)
        for block in blocks:
            posterior, block_gradient = block.infer(splines, noise)
            posteriors.append(posterior)
            gradient += block_gradient
        scores = [posterior.scores for posterior in posteriors]
        predicted = np.concatenate([block.predict(splines, own) for block, own in zip(blocks, scores, strict=True)])
        yield (splines, noise), (predicted - values)[held]

        covariance = np.sum([posterior.covariance for posterior in posteriors], axis=0) / len(values)
        penalties = noise**2 / variances
        gradient = space.from_b_splines(gradient) - penalties * weights
        step, diagonal = _newton_step(space, blocks, scores, count * covariance, penalties, gradient)
        weights = _principal_modes(weights + step, np.concatenate(scores), covariance, noise**2 * len(values) / count)
        variances = _smoothed(weights**2 + noise**2 / diagonal)

        determined = len(covariance) - 1 - np.trace(covariance)
        squares = sum(np.square(posterior.residuals).sum() for posterior in posteriors)
        noise = max(COOLING * noise, float(np.sqrt(squares / max(1, count - determined * len(values)))))
        added = min(MOST_MODES, int(determined) + SPARE_MODES) + 1 - weights.shape[1]
        if added > 0:
            weakest = variances[:, -1:].repeat(added, axis=1)
            weights = np.hstack([weights, np.sqrt(weakest) * rng.standard_normal(weakest.shape)])
            variances = np.hstack([variances, weakest])


def _newton_step(
    space: SplineSpace,
    blocks: list[_Block],
    scores: list[np.ndarray],
    uncertainty: np.ndarray,
    penalties: np.ndarray,
    gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A few conjugate gradient steps for the weights, and about the diagonal of their Hessian; [size, 1 + modes] each.

    The scores' `uncertainty` enters the Hessian as it would for evenly spread points. The gradient is exact.
    """

    def hessian_times(vector: np.ndarray) -> np.ndarray:
        weights = vector.reshape(gradient.shape)
        splines = space.to_b_splines(weights)
        curvature = sum(block.curvature(splines, own) for block, own in zip(blocks, scores, strict=True))
        return (space.from_b_splines(np.asarray(curvature)) + weights @ uncertainty + penalties * weights).ravel()

    squares = sum(block.known.sum(1) @ own**2 for block, own in zip(blocks, scores, strict=True))
    diagonal = squares + np.diag(uncertainty) + penalties
    hessian = LinearOperator((gradient.size, gradient.size), hessian_times, dtype=float)
    step, _ = cg(hessian, gradient.ravel(), maxiter=SOLVER_STEPS, M=sparse.diags_array(1 / diagonal.ravel()))
    return step.reshape(gradient.shape), diagonal


def _principal_modes(weights: np.ndarray, scores: np.ndarray, covariance: np.ndarray, faint: float) -> np.ndarray:
    """The same distribution of fields, with orthogonal modes and standard normal scores.

    `faint` is the variance of a mode that one sample's values can just show. Modes far below it could never grow again.
    """
    mean = scores.mean(0)
    centred = scores - mean
    factor = np.linalg.cholesky((centred.T @ centred / len(scores) + covariance)[1:, 1:])
    modes, deviations, _ = np.linalg.svd(weights[:, 1:] @ factor, full_matrices=False)
    return np.column_stack([weights @ mean, modes * deviations.clip(0.2 * faint**0.5)])


def _smoothed(squares: np.ndarray) -> np.ndarray:
    """[size, 1 + modes], averaged over neighbouring modes, which are about equally rough."""
    numbers = np.arange(squares.shape[1])
    window = np.exp(-0.5 * ((numbers[:, None] - numbers) / (1 + numbers / 8)) ** 2)
    return squares @ (window / window.sum(0))
