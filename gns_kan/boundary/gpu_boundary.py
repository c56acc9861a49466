"""A `Boundary` on a GPU, which is asked about tensors and never waited for."""

import torch
import triton
from torch import Tensor

from gns_kan.boundary import kernels_triton
from gns_kan.boundary.boundary import Boundary


class GpuBoundary:
    """Its methods are those of `Boundary`, at whole frames. Nothing has gradients."""

    def __init__(self, boundary: Boundary, device: torch.device) -> None:
        # A kernel's own float arguments have single precision, so the spacing is a tensor too.
        spacing = torch.full([1], boundary.spacing, dtype=torch.float64)
        on_host = torch.from_numpy(boundary.table), torch.from_numpy(boundary.values), spacing
        self._solids = [tensor.to(device, non_blocking=True) for tensor in on_host]
        self._ranges = torch.from_numpy(boundary.ranges).to(device, non_blocking=True)

    def surroundings(
        self, points: Tensor, moves: Tensor, time: int, frames: int, up: int, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        count, dim = points.shape
        seen = points.new_empty(count, 5 + 5 * dim, dtype=torch.float32)
        owners = points.new_empty(count, dtype=torch.int64)
        arrays = *self._solids, self._own(batch, count), points.contiguous(), moves.contiguous(), seen, owners
        launch(kernels_triton.surroundings, points, *arrays, count, time, frames, int(up), dim)
        return seen, owners

    def pushes(self, start: Tensor, frames: Tensor, time: int, batch: Tensor | None = None) -> tuple[Tensor, Tensor]:
        count, dim = start.shape
        lifts = frames.new_empty(frames.shape)
        normals = frames.new_empty(frames.shape)
        arrays = *self._solids, self._own(batch, count), start.contiguous(), frames.contiguous(), lifts, normals
        launch(kernels_triton.pushes, start, *arrays, count, time, len(frames), dim)
        return lifts, normals

    def _own(self, batch: Tensor | None, count: int) -> Tensor:
        return self._ranges.repeat(count, 1) if batch is None else self._ranges.index_select(0, batch.long())


def launch(kernel: triton.JITFunction, points: Tensor, *arguments: object) -> None:
    """With a lane for each of the `points`."""
    if len(points):
        with torch.cuda.device_of(points):
            kernel[(triton.cdiv(len(points), kernels_triton.LANES.value),)](*arguments, num_warps=1)
