"""The radius graph by a cell list, from built-in torch operators, so that it runs on any device and scripts."""

import numpy as np
import torch
from torch import Tensor

from gns_kan.graph import cluster


def nearest_image(offsets: Tensor, box: Tensor | None) -> Tensor:
    """Offsets [..., dim], taken the short way round each axis whose period in `box` [dim] is not 0."""
    if box is None:
        return offsets
    return offsets - box * torch.round(offsets / torch.where(box > 0, box, torch.ones_like(box)))


def radius_graph(
    positions: Tensor, radius: float, batch: Tensor | None = None, box: Tensor | None = None, search: str = "cells"
) -> Tensor:
    """All pairs of points with `distance < radius`, both ways, and each point with itself.

    Distances are taken in float64 on every device, and `radius` is first rounded to the dtype of `positions`,
    so that points exactly one radius apart are not joined. There is no cap on the number of neighbours.

    Args:
        positions: [points, dim], with 1 to 3 axes.
        radius: in the unit of the positions.
        batch: [points], the scene of each point, in any order. Points of different scenes are never joined.
        box: [dim], the period of each axis, or 0. Only the nearest image of a point counts.
        search: "cluster" takes the same edges from torch-cluster, but not in a periodic box or an export.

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
    if not torch.jit.is_scripting() and box is not None:
        box = torch.as_tensor(box, dtype=torch.float64)
    if not exporting():
        if box is not None and (list(box.shape) != [dim] or not bool(((box >= 0) & box.isfinite()).all())):
            raise ValueError(f"box must hold {dim} periods of 0 or more")
        if count == 0:
            return torch.zeros([2, 0], dtype=torch.int64, device=positions.device)
        if not bool((positions.detach() * 0).sum() == 0):
            raise ValueError("positions must be finite")

    radius = _rounded(radius, positions)
    reach = search_reach(radius)
    scenes = None if batch is None else torch.unique(batch, return_inverse=True)[1]
    if not torch.jit.is_scripting():
        cluster.check_search(search)
        if search == "cluster" and not exporting() and (box is None or not box.any()):
            axes = float64_axes(positions)
            senders, receivers = cluster.candidates(axes.t(), reach, batch)
            return torch.stack([senders, receivers])[:, _close(axes, senders, axes, receivers, radius, None)]
        if positions.is_cpu and not exporting():
            return _walk(positions, radius, reach, scenes, box)
    axes = float64_axes(positions)
    box = None if box is None else box.to(axes)
    periods = axes.new_zeros([dim]) if box is None else box
    keys, order, sizes = sort_by_cell(axes, reach, scenes, periods)
    starts, lengths = _candidate_runs(keys, order, sizes)
    return _close_pairs(axes, radius, box, order, starts, lengths)


def graph_from_pairs(positions: Tensor, radius: float, pairs: Tensor, box: Tensor | None = None) -> Tensor:
    """The radius graph among candidate `pairs` [2, pairs], each given once, twice or more, and either way round."""
    count = len(positions)
    if pairs.dim() != 2 or pairs.shape[0] != 2 or pairs.is_floating_point():
        raise ValueError(f"pairs must be whole numbers of shape [2, pairs], got shape {list(pairs.shape)}")
    if bool(((pairs < 0) | (pairs >= count)).any()):
        raise ValueError(f"pairs must hold particle numbers from 0 to {count - 1}")
    axes = float64_axes(positions)
    radius = _rounded(radius, positions)
    pairs = pairs.to(positions.device, torch.int64)
    pairs = pairs[:, _close(axes, pairs[0], axes, pairs[1], radius, None if box is None else box.to(axes))]
    loops = torch.arange(count, device=positions.device) * (count + 1)
    keys = torch.unique(torch.cat([pairs[0] * count + pairs[1], pairs[1] * count + pairs[0], loops]))
    return torch.stack([keys % count, keys // count])


def exporting() -> bool:
    """Whether `torch.export` is tracing, so that no value, and no count of points or edges, is known."""
    if torch.jit.is_scripting():
        return False
    else:  # TorchScript leaves this branch out
        return torch.compiler.is_exporting()


def float64_axes(positions: Tensor) -> Tensor:
    """Coordinates [dim, points] in float64."""
    return positions.detach().double().t().contiguous()


def search_reach(radius: float) -> float:
    """How far to look for candidates, so that rounding loses none."""
    return radius * 1.000001


def _rounded(radius: float, positions: Tensor) -> float:
    """As the dtype of `positions` has it."""
    return radius if positions.dtype == torch.float64 else float(torch.full([1], radius, dtype=positions.dtype))


def _walk(positions: Tensor, radius: float, reach: float, scenes: Tensor | None, box: Tensor | None) -> Tensor:
    from gns_kan.graph.walk import close_pairs  # Numba takes a while to import

    points = positions.detach().double().contiguous().numpy()
    periods = np.zeros(points.shape[1]) if box is None else box.detach().cpu().contiguous().numpy()
    numbers = np.zeros(len(points), np.int64) if scenes is None else scenes.numpy()
    return torch.from_numpy(close_pairs(points, radius, numbers, periods, reach))


def sort_by_cell(axes: Tensor, reach: float, scenes: Tensor | None, periods: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted keys of the points' cells, the order that sorts them, and the number of cells along each axis.

    An open axis is folded too, at many cells, so that keys fit 64 bits however far apart the points are;
    the distance test drops whatever the folding brings together.
    """
    most = 1 << (40 // axes.shape[0])
    sizes = (periods / reach).floor().clamp(1, most).masked_fill(periods == 0, most)
    sides = (periods / sizes).masked_fill(periods == 0, reach)
    cells = torch.remainder(torch.floor(axes / sides[:, None]), sizes[:, None]).long()
    sizes = sizes.long()
    key = torch.zeros_like(cells[0]) if scenes is None else scenes
    for axis in range(axes.shape[0]):
        key = key * sizes[axis] + cells[axis]
    key, order = torch.sort(key, stable=True)
    return key, order, sizes


def _candidate_runs(keys: Tensor, order: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Where in the order each point's nearby cells lie: starts and lengths [points, runs]."""
    cells, cell_of_sorted = torch.unique_consecutive(keys, return_inverse=True)
    starts, lengths = nearby_runs(cells, keys, sizes)
    cell_of_point = torch.empty_like(order).index_copy_(0, order, cell_of_sorted)
    return starts.index_select(0, cell_of_point), lengths.index_select(0, cell_of_point)


def nearby_runs(cells: Tensor, keys: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The starts and lengths [cells, runs] among the sorted `keys`, of the cells around each of these."""
    steps = torch.arange(-1, 2, device=keys.device)
    nearby = cells[:, None]
    stride = torch.ones_like(sizes[0])
    distinct = steps[:1] < 0
    for axis in range(len(sizes) - 1, -1, -1):
        size = sizes[axis]
        index = torch.remainder(torch.div(cells, stride, rounding_mode="floor"), size)[:, None]
        moves = (torch.remainder(index + steps, size) - index) * stride
        nearby = (moves[:, :, None] + nearby[:, None, :]).flatten(1)
        distinct = ((steps + 1 < size)[:, None] & distinct).flatten()  # with under 3 cells, each once
        stride = stride * size
    starts = torch.searchsorted(keys, nearby)
    return starts, (torch.searchsorted(keys, nearby, right=True) - starts) * distinct


def _close_pairs(
    axes: Tensor, radius: float, box: Tensor | None, order: Tensor, starts: Tensor, lengths: Tensor
) -> Tensor:
    """Test each point against its runs of candidates, a block of points at a time."""
    count = axes.shape[1]
    sorted_axes = axes.index_select(1, order)
    parts = [(axes, starts, lengths, 0)]
    if not exporting():
        budget = 1 << (25 if axes.is_cuda else 18)  # candidates to a block, on average
        step = max(1, budget * count // int(lengths.sum()))
        parts = [(axes[:, k : k + step], starts[k : k + step], lengths[k : k + step], k) for k in range(0, count, step)]
    blocks: list[Tensor] = []
    for points, start, length, first in parts:
        run = torch.repeat_interleave(length.flatten())
        shift = start.flatten() + length.flatten()
        places = (shift - length.flatten().cumsum(0)).index_select(0, run)
        places += torch.arange(run.shape[0], device=axes.device)
        receivers = run // length.shape[1]
        close = _close(sorted_axes, places, points, receivers, radius, box)
        senders = order.index_select(0, places.index_select(0, close))
        blocks.append(torch.stack([senders, receivers.index_select(0, close) + first]))
    return torch.cat(blocks, dim=1)


def _close(a: Tensor, in_a: Tensor, b: Tensor, in_b: Tensor, radius: float, box: Tensor | None) -> Tensor:
    """Which pairs of points, given by their indices into `a` and `b` [dim, points], are under `radius` apart."""
    return torch.nonzero(square_distances(a, in_a, b, in_b, box) < radius * radius)[:, 0]


def square_distances(a: Tensor, in_a: Tensor, b: Tensor, in_b: Tensor, box: Tensor | None) -> Tensor:
    """[pairs], for pairs as `_close` takes them."""
    squared = torch.zeros_like(in_a, dtype=a.dtype)
    for axis in range(a.shape[0]):
        offset = a[axis].index_select(0, in_a).sub_(b[axis].index_select(0, in_b))
        offset = nearest_image(offset, None if box is None else box[axis])
        squared += offset.mul_(offset)
    return squared
