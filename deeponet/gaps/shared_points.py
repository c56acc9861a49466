"""Filling the gaps of samples that share their sensors or points, by iterated principal component analysis.

Each round finds the components of the filled samples, and fills the gaps again from them. The first rounds treat
weak components as noise, as those still describe the errors of the filling.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deeponet.gaps.annealing import best_fit, held_out
from deeponet.model.calibration import SMALLEST_NOISE, principal_components
from deeponet.model.filling import fill_gaps

MOST_SAMPLES = 2048
"""The components are learned from at most this many samples."""
MOST_COMPONENTS = 128
SPARE_COMPONENTS = 8
"""A round keeps this many components beyond those that stood above the noise."""
COOLING = 0.7
"""The noise falls by this factor in each round."""


@dataclass(frozen=True)
class _Components:
    mean: Tensor
    directions: Tensor
    deviations: Tensor
    noise: Tensor

    def fill(self, values: Tensor) -> Tensor:
        estimates = fill_gaps(values - self.mean, self.directions, self.deviations, self.noise).add_(self.mean)
        return torch.where(values.isnan(), estimates, values)


def fill_columns(values: np.ndarray, label: str) -> tuple[np.ndarray, float]:
    """`values` [samples, columns] in float64 without gaps, and the root mean square error on values held out."""
    rng = np.random.default_rng(0)
    result = torch.tensor(values, dtype=torch.float64)
    chosen = result[rng.permutation(len(result))[:MOST_SAMPLES]]
    held = torch.from_numpy(held_out(~chosen.isnan().numpy(), rng))
    start = result.nanmean(0).nan_to_num(float(result.nanmean()))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # a resumed run must fill the gaps in the same way
        components, error = best_fit(_rounds(chosen, held, start), label)
    for block in result.split(MOST_SAMPLES):
        block.copy_(components.fill(block))
    return result.numpy(), error


def _rounds(values: Tensor, held: Tensor, start: Tensor) -> Iterator[tuple[_Components, np.ndarray]]:
    """`start` [columns] is the first guess for the gaps, and `held` masks the values that only test the fit."""
    shown = values.masked_fill(held, torch.nan)
    filled = torch.where(shown.isnan(), start, shown)
    noise_share = COOLING
    strong = 0
    while noise_share > SMALLEST_NOISE:
        mean = filled.mean(0)
        most = min(strong + SPARE_COMPONENTS, MOST_COMPONENTS)
        directions, deviations = principal_components(filled.sub_(mean), most, SMALLEST_NOISE)
        deviations = deviations.clamp(min=torch.finfo(deviations.dtype).tiny ** 0.5)  # constant data has none
        components = _Components(mean, directions, deviations, noise_share * deviations[0])
        filled = components.fill(shown)
        yield components, (filled[held] - values[held]).numpy()
        strong = int((deviations > components.noise).sum())
        noise_share *= COOLING
