"""The radius graph by a cell list, from built-in torch operators, so that it runs on any device and scripts."""

from typing import Any

import torch
from torch import Tensor

from gns_kan.graph import cluster


def nearest_image(offsets: Tensor, box: Tensor | None) -> Tensor:
    """Offsets [..., dim], taken the short way round each axis whose period in `box` [dim] is not 0."""
    if box is None:
        return offsets
    return offsets - box * torch.round(offsets / torch.where(box > 0, box, torch.ones_like(box)))


def radius_graph(positions: Tensor, radius: float, batch: Tensor | None = None, box: Tensor | None = None) -> Tensor:
    """All pairs of points with `distance < radius`, both ways, and each point with itself.

    Distances are taken in float64 on every device, and `radius` is first rounded to the dtype of `positions`,
    so that points exactly one radius apart are not joined. There is no cap on the number of neighbours.

    Args:
        positions: [points, dim], with 1 to 3 axes.
        radius: in the unit of the positions.
        batch: [points], the scene of each point, in any order. Points of different scenes are never joined.
        box: [dim], the period of each axis, or 0. Only the nearest image of a point counts.

    Returns:
        [2, edges]: senders and receivers, sorted by receiver.
    """
    if positions.dim() != 2 or not 1 <= positions.shape[1] <= 3 or not positions.is_floating_point():
        raise ValueError(f"positions must be floats of shape [points, 1 to 3], got shape {list(positions.shape)}")
    count, dim = positions.shape
    if not radius > 0:
        raise ValueError(f"radius must be above 0, got {radius}")
    if batch is not None and list(batch.shape) != [count]:
        raise ValueError(f"batch must have shape [{count}], got {list(batch.shape)}")
    if not bool(positions.isfinite().all()):
        raise ValueError("positions must be finite")
    periods = [0.0 for _ in range(dim)]
    if box is not None:
        if not torch.jit.is_scripting():
            box = torch.as_tensor(box, dtype=torch.float64)
        if list(box.shape) != [dim] or not bool(((box >= 0) & box.isfinite()).all()):
            raise ValueError(f"box must hold {dim} periods of 0 or more")
        periods = [float(box[axis]) for axis in range(dim)]
    if count == 0:
        return torch.zeros([2, 0], dtype=torch.int64, device=positions.device)

    radius = float(torch.full([1], radius, dtype=positions.dtype))
    axes = positions.detach().double().t().contiguous()
    reach = radius * 1.000001  # of the search for candidates, so that rounding loses none
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this exact test)
        if cluster.selected and not any(periods):
            senders, receivers = cluster.candidates(axes.t(), reach, batch)
            return torch.stack([senders, receivers])[:, _close(axes, senders, axes, receivers, radius, periods)]
    keys, order, sizes = _sort_by_cell(axes, reach, batch, periods)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if axes.is_cpu:
            return _walk(axes, radius, periods, order, keys, sizes)
    starts, lengths = _candidate_runs(keys, order, sizes)
    return _close_pairs(axes, radius, periods, order, starts, lengths)


def _walk(*arguments: Any) -> Tensor:
    from gns_kan.graph.walk import close_pairs  # Numba takes a while to import

    return close_pairs(*arguments)


def _sort_by_cell(
    axes: Tensor, reach: float, batch: Tensor | None, periods: list[float]
) -> tuple[Tensor, Tensor, list[int]]:
    """The sorted keys of the points' cells, the order that sorts them, and the number of cells along each axis.

    An open axis is folded too, at many cells, so that keys fit 64 bits however far apart the points are;
    the distance test drops whatever the folding brings together.
    """
    dim, count = axes.shape
    most = 1 << (40 // dim)
    key = torch.zeros([count], dtype=torch.int64, device=axes.device)
    if batch is not None:
        key = torch.unique(batch, return_inverse=True)[1]
    sizes: list[int] = []
    for axis in range(dim):
        period = periods[axis]
        size = int(max(1.0, min(float(most), period / reach))) if period > 0 else most
        cell = torch.floor(axes[axis] / (period / size if period > 0 else reach))
        key = key * size + torch.remainder(cell, size).long()
        sizes.append(size)
    key, order = torch.sort(key, stable=True)
    return key, order, sizes


def _candidate_runs(keys: Tensor, order: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    """Where in the order each point's nearby cells lie: starts and lengths [points, runs]."""
    cells, cell_of_sorted, population = torch.unique_consecutive(keys, return_inverse=True, return_counts=True)
    nearby, stride = cells[:, None], 1
    for axis in range(len(sizes) - 1, -1, -1):
        size = sizes[axis]
        index = torch.remainder(torch.div(cells, stride, rounding_mode="floor"), size)[:, None]
        steps = torch.arange(-1, min(size, 3) - 1, device=keys.device)  # with under 3 cells, each once
        moves = (torch.remainder(index + steps, size) - index) * stride
        nearby = (moves[:, :, None] + nearby[:, None, :]).flatten(1)
        stride *= size
    found = torch.searchsorted(cells, nearby).clamp_(max=len(cells) - 1)
    lengths = population[found] * (cells[found] == nearby)
    starts = (population.cumsum(0) - population)[found]
    cell_of_point = torch.empty_like(order).index_copy_(0, order, cell_of_sorted)
    return starts.index_select(0, cell_of_point), lengths.index_select(0, cell_of_point)


def _close_pairs(
    axes: Tensor, radius: float, periods: list[float], order: Tensor, starts: Tensor, lengths: Tensor
) -> Tensor:
    """Test each point against its runs of candidates, a block of points at a time."""
    count = axes.shape[1]
    candidates = lengths.sum(1)
    budget = 1 << (25 if axes.is_cuda else 18)  # candidates to a block, on average
    step = max(1, budget * count // int(candidates.sum()))
    sorted_axes = axes.index_select(1, order)
    blocks: list[Tensor] = []
    for first in range(0, count, step):
        length = lengths[first : first + step].flatten()
        receivers = torch.repeat_interleave(candidates[first : first + step]) + first
        shift = starts[first : first + step].flatten() - length.cumsum(0) + length
        places = shift.repeat_interleave(length, output_size=len(receivers))
        places += torch.arange(len(places), device=axes.device)
        close = _close(sorted_axes, places, axes, receivers, radius, periods)
        senders = order.index_select(0, places.index_select(0, close))
        blocks.append(torch.stack([senders, receivers.index_select(0, close)]))
    return torch.cat(blocks, dim=1)


def _close(a: Tensor, in_a: Tensor, b: Tensor, in_b: Tensor, radius: float, periods: list[float]) -> Tensor:
    """Which pairs of points, given by their indices into `a` and `b` [dim, points], are under `radius` apart."""
    squared = torch.zeros([len(in_a)], dtype=a.dtype, device=a.device)
    for axis, period in enumerate(periods):
        offset = a[axis].index_select(0, in_a).sub_(b[axis].index_select(0, in_b))
        if period > 0:
            offset -= period * torch.round(offset / period)
        squared += offset.mul_(offset)
    return torch.nonzero(squared < radius * radius)[:, 0]
