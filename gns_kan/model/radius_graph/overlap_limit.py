"""The overlap limit. Learned forces are smooth, so without it grains sink into each other and into the walls."""

from typing import Any

import torch
from torch import Tensor, nn

from gns_kan.graph.radius import nearest_image
from gns_kan.model.calibration import Calibration
from gns_kan.runtime.transfers import is_queued


class OverlapLimit(nn.Module):
    """Pushes apart the grains that would overlap more deeply than any did in training. It has no weights.

    This is the contact projection of position-based dynamics (Müller et al. 2007), by Jacobi iteration. A push lies
    along the line of centres and is shared out by mass, so it conserves momentum, and acts as an inelastic collision.
    An overlap that a step begins with is undone a little at a time, as the push becomes velocity.
    """

    def __init__(self, calibration: Calibration) -> None:
        super().__init__()
        assert calibration.grains is not None
        self.column = calibration.grains.column
        self.pair_clearance = 1.0 - calibration.grains.deepest_overlap
        self.wall_clearance = float(calibration.grains.wall_clearance)
        self.iterations = 8
        # The pushes of a grain's contacts add up. With more than this share of each, a dense packing would overshoot.
        self.relaxation = 1 / max(2, calibration.metadata.dim)
        self.recovery = 0.05  # of the least distance, in a frame
        self.margin = 1.2  # in least distances: pairs that are further apart are not pushed together within a step
        self.tiny_square = (1e-6 * calibration.metadata.radius) ** 2  # so that grains that coincide have a gradient

    def forward(
        self,
        start: Tensor,
        end: Tensor,
        material: Tensor,
        mobility: Tensor,
        edges: Tensor,
        wall_limits: Tensor,
        box: Tensor | None,
        refresh_halo: Any = None,
    ) -> Tensor:
        """The positions [particles, dim] that hold in place of `end`, after a step from `start`.

        Args:
            start, end: [particles, dim].
            material: [particles, features].
            mobility: [particles], 1 over the mass, and 0 for a kinematic particle.
            edges: [2, edges], with each pair both ways.
            wall_limits: [dim, 2], which no centre passes.
            box: [dim], the period of each axis, or 0.
            refresh_halo: in a scene that is divided among ranks, it takes values [particles, width] and returns them
                with the owners' values for the halo.
        """
        radii = material[:, self.column].to(end)
        periods = None if box is None else box[:, None]
        start = start.t().contiguous()  # from here on, vectors are [dim, particles] or [dim, pairs]
        lower, upper = self._between_walls(start, radii, mobility > 0, wall_limits)
        points = self._shared(end.t().contiguous().clamp(lower, upper), refresh_halo)

        first, second = self._close_pairs(points.detach(), radii.detach(), mobility, edges, periods)
        least = self._least_distances(radii, first, second)
        least = least.minimum(self._lengths(_offsets(start, first, second, periods)) + self.recovery * least)
        first_mobility = mobility.index_select(0, first)
        pair_mobility = first_mobility + mobility.index_select(0, second)
        first_share = self.relaxation * first_mobility / pair_mobility.masked_fill(pair_mobility == 0, 1)
        second_share = self.relaxation - first_share

        for _ in range(self.iterations):
            offsets = _offsets(points, first, second, periods)
            lengths = self._lengths(offsets)
            # Where two centres nearly coincide, rounding decides the direction, so the push fades there.
            pushes = offsets * ((least - lengths).relu() / lengths.maximum(least / 2))
            points = points.index_add(1, first, pushes * first_share)
            points = points.index_add(1, second, -pushes * second_share)
            points = self._shared(points.clamp(lower, upper), refresh_halo)
        return points.t()

    def _between_walls(self, start: Tensor, radii: Tensor, moving: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest and the highest coordinates [dim, particles] that each centre may have."""
        lower = limits[:, :1]
        upper = limits[:, 1:]
        clearance = self.wall_clearance * radii
        recovery = self.recovery * clearance
        lower = lower + clearance.minimum(start - lower + recovery).relu()
        upper = upper - clearance.minimum(upper - start + recovery).relu()
        return lower.masked_fill(~moving, -float("inf")), upper.masked_fill(~moving, float("inf"))

    def _close_pairs(
        self, points: Tensor, radii: Tensor, mobility: Tensor, edges: Tensor, periods: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The pairs that may need a push, each once. They are about a quarter of the edges."""
        first = edges[0]
        second = edges[1]
        distances = self._lengths(_offsets(points, first, second, periods))
        close = distances < self.margin * self._least_distances(radii, first, second)
        movable = mobility.index_select(0, first) + mobility.index_select(0, second) > 0
        wanted = close & movable & (first < second)
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
            if is_queued(points.device):  # counting them would take a wait, and a grain does not push itself
                return first, torch.where(wanted, second, first)
        chosen = torch.nonzero(wanted)[:, 0]
        return first.index_select(0, chosen), second.index_select(0, chosen)

    def _least_distances(self, radii: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return self.pair_clearance * (radii.index_select(0, first) + radii.index_select(0, second))

    def _lengths(self, offsets: Tensor) -> Tensor:
        return (offsets.square().sum(0) + self.tiny_square).sqrt()

    def _shared(self, points: Tensor, refresh_halo: Any) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
            if refresh_halo is not None:
                return refresh_halo(points.t()).t()
        return points


def _offsets(points: Tensor, first: Tensor, second: Tensor, periods: Tensor | None) -> Tensor:
    """[dim, pairs]: from the second of each pair to the first."""
    return nearest_image(points.index_select(1, first) - points.index_select(1, second), periods)
