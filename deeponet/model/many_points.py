"""A spline at very many points on a CPU, several times faster than by its definition, `spline_terms`."""

from collections.abc import Iterator

from torch import Tensor

from deeponet.model.far_field import MOST_AXES, with_far_field
from gns_kan.nn.kernels import kernels_allowed

FEWEST_POINTS = 2**14
FEWEST_CENTRES = 256


def are_many(points: Tensor, centres: Tensor) -> bool:
    """Whether `spline_in_blocks` saves time on the `points` [points, dim], and nothing needs the definition.

    That is needed to differentiate by the points, and to batch or trace them.
    """
    if not kernels_allowed(centres) or len(points) < FEWEST_POINTS or len(centres) < FEWEST_CENTRES:
        return False
    return not points.requires_grad and bool(points.isfinite().all())


def spline_in_blocks(points: Tensor, centres: Tensor, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The numbers of some rows of `spline_terms(points, centres) @ weights`, and those rows, until all have come.

    `weights` are [centres + 1 + dim, columns].
    """
    if points.shape[1] <= MOST_AXES:
        return with_far_field(points, centres, weights)
    from deeponet.model.spline_numba import with_all_terms  # Numba takes long to import

    return with_all_terms(points, centres, weights)
