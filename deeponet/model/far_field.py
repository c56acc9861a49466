"""A spline at very many points of a line or a plane, in a time that hardly depends on its number of centres.

Within a box, the terms of the centres that are far from it add up to a smooth function, which a Chebyshev polynomial
follows to about the rounding error of that sum. Boxes are halved, and each adds the centres that have become far to its
parent's polynomial. Only those that are still near a last box are summed for each of its points. These are the local
expansions of the black-box fast multipole method (Fong and Darve 2009).
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from deeponet.model.parts import spline_terms

ORDER = 16
"""Chebyshev nodes along each axis of a box."""
MOST_AXES = 2
"""With more, a box would have as many nodes as a spline has centres."""
FAR = 2.0
"""A centre is far from a box at so many halves of its longest side. The error falls as (FAR + √(FAR² + 1))^-ORDER."""
FEW_CENTRES = 64
"""A box is halved until it has no more near centres than this, or no more points than a `BLOCK`."""
BLOCK = 2048
THINNEST = 1e-14
"""Half of a box's side is at least this, as points may lie on a line. The centres lie within about ±1."""

_DEGREES = torch.arange(ORDER, dtype=torch.float64, device="cpu")
_ANGLES = torch.pi * (_DEGREES + 0.5) / ORDER
_TO_COEFFICIENTS = torch.cos(_DEGREES[:, None] * _ANGLES) * (1 + _DEGREES[:, None].sign()) / ORDER
"""[degrees, nodes]: the discrete cosine transform, from a polynomial's values to its Chebyshev coefficients."""


class Box(NamedTuple):
    middle: Tensor
    """[dim]."""
    half: Tensor
    """[dim]: half of each side."""

    @classmethod
    def around(cls, points: Tensor) -> "Box":
        lower, upper = points.T.contiguous().aminmax(dim=1)
        return cls((lower + upper) / 2, ((upper - lower) / 2).clamp(min=THINNEST))

    def is_far(self, centres: Tensor) -> Tensor:
        """[centres, dim] -> [centres]."""
        gaps = ((centres - self.middle).abs() - self.half).clamp(min=0)
        return torch.linalg.vector_norm(gaps, dim=1) > FAR * self.half.max()

    def nodes(self) -> Tensor:
        """[ORDER ** dim, dim]."""
        dim = len(self.middle)
        return self.middle + self.half * torch.cartesian_prod(*[_ANGLES.cos()] * dim).view(-1, dim)

    def interpolate(self, values: Tensor, points: Tensor) -> Tensor:
        """[points, columns]: the polynomials with the `values` [nodes, columns], at the `points` [points, dim]."""
        angles = ((points - self.middle) / self.half).clamp(-1, 1).acos()
        shares = (angles.T.contiguous()[:, :, None] * _DEGREES).cos() @ _TO_COEFFICIENTS  # [dim, points, ORDER]
        if len(shares) == 1:
            return shares[0] @ values
        if values.shape[1] < ORDER:  # an axis at a time then has the smaller intermediate result
            lines = (shares[0] @ values.view(ORDER, -1)).view(len(points), ORDER, -1)
            return (lines * shares[1, :, :, None]).sum(dim=1)
        return (shares[0, :, :, None] * shares[1, :, None, :]).flatten(1) @ values


def with_far_field(points: Tensor, centres: Tensor, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The numbers of some neighbouring `points`, and their rows of `spline_terms(points, centres) @ weights`."""
    affine = torch.arange(len(centres), len(weights))
    whole = Box.around(points)
    no_sums = weights.new_zeros(len(whole.nodes()), weights.shape[1])
    # Each has a box's rows, and of its parent: the near centres, the box, and the sums of the far ones at its nodes.
    waiting = [(torch.arange(len(points)), torch.arange(len(centres)), whole, no_sums)]
    while waiting:
        rows, candidates, parent, parent_sums = waiting.pop()
        inside = points.index_select(0, rows)
        box = Box.around(inside)
        is_far = box.is_far(centres[candidates])
        far = candidates[is_far]
        near = candidates[~is_far]
        nodes = box.nodes()
        sums = parent.interpolate(parent_sums, nodes)
        sums = sums + spline_terms(nodes, centres[far])[:, : len(far)] @ weights[far]

        axis = int(box.half.argmax())
        is_lower = inside[:, axis] < box.middle[axis]
        if len(rows) > BLOCK and len(near) > FEW_CENTRES and is_lower.any():
            waiting += [(rows[side], near, box, sums) for side in (is_lower, ~is_lower)]
            continue
        near_centres = centres[near]
        near_weights = weights[torch.cat([near, affine])]
        for block_rows, block in zip(rows.split(BLOCK), inside.split(BLOCK), strict=True):
            yield block_rows, box.interpolate(sums, block) + spline_terms(block, near_centres) @ near_weights
