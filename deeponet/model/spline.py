"""Fitting the spline that carries a POD trunk from the training points to any others."""

import torch
from torch import Tensor

from deeponet.model.parts import spline_terms
from gns_kan.runtime.progress import progress_bar

CLOSEST = 1e-5
"""Centres that lie closer than this, in a box of side 2, would make the equations singular."""
ROWS_PER_CENTRE = 3
"""A least-squares fit uses at most this many points for each centre."""


def farthest_point_sample(points: Tensor, most: int, label: str = "Placing the trunk's centres") -> Tensor:
    """The indices of at most `most` distinct points, each the farthest from those before it."""
    chosen = [0]
    gaps = (points - points[0]).square().sum(1)
    with progress_bar(label, min(most, len(points))) as bar:
        while len(chosen) < most and gaps[farthest := int(gaps.argmax())] > CLOSEST**2:
            chosen.append(farthest)
            gaps = torch.minimum(gaps, (points - points[farthest]).square().sum(1))
            bar.update()
    return torch.tensor(chosen)


def fit_spline(points: Tensor, values: Tensor, most_centres: int) -> tuple[Tensor, Tensor]:
    """Centres and weights with `spline_terms(points, centres) @ weights` nearest to `values` [points, columns].

    It interpolates if every point is a centre; in one dimension it is then the natural cubic spline.
    """
    rows = farthest_point_sample(points, ROWS_PER_CENTRE * most_centres)
    centres = points[rows[:most_centres]]
    count = len(centres)
    affine = 1 + points.shape[1]  # the constant and linear terms
    system = points.new_zeros(len(rows) + 2 * affine, count + affine)
    for start in range(0, len(rows), 512):
        block = rows[start : start + 512]
        system[start : start + len(block)] = spline_terms(points[block], centres)
    system[len(rows) : -affine, :count] = system[:count, count:].T  # the cubic terms cancel far away
    system[-affine:, count:] = 1e-9 * torch.eye(affine)  # decides the slopes across points that lie in a plane
    wanted = torch.cat([values[rows], values.new_zeros(2 * affine, values.shape[1])])
    return centres, torch.linalg.lstsq(system, wanted, driver="gels").solution
