"""Replaying a function as a CUDA graph, for work that is bound by kernel launches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARM_UP_PASSES = 3
"""Before a recording. Compiled code runs its first pass in another mode, so kernels in it compile in the second too."""


def padded_size(size: int, steps_per_doubling: int) -> int:
    """The next of a few sizes, so that inputs of similar size share a graph."""
    unit = max(64, (1 << size.bit_length()) // (2 * steps_per_doubling))
    return -(-size // unit) * unit


class CudaGraphRunner:
    """Calls `function(*tensors)`, recording one graph for each set of shapes.

    It runs on the GPU that is current when this is made, and must not wait for it. All graphs share their memory, so
    results last until the next call.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *tensors: Tensor) -> Tensor:
        key = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        with torch.cuda.device(self.stream.device):
            if key not in self.graphs:
                self.graphs[key] = self._record(tensors)
            graph, inputs, result = self.graphs[key]
            for target, tensor in zip(inputs, tensors, strict=True):
                target.copy_(tensor, non_blocking=True)
            graph.replay()
        return result

    def _record(self, tensors: Sequence[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        inputs = [tensor.to(self.stream.device, copy=True) for tensor in tensors]
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for _ in range(WARM_UP_PASSES):
                self.function(*inputs)
        graph = torch.cuda.CUDAGraph()
        # This waits for the warm-up and frees its cached memory, which the graphs' own pool could not use.
        # With "thread_local", the loader's and NCCL's threads go on meanwhile.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            result = self.function(*inputs)
        return graph, inputs, result
