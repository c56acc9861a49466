"""Replaying a function as a CUDA graph, for work that is bound by kernel launches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def padded_size(size: int, steps_per_doubling: int) -> int:
    """The next of a few sizes, so that inputs of similar size share a graph."""
    unit = max(64, (1 << size.bit_length()) // (2 * steps_per_doubling))
    return -(-size // unit) * unit


class Replayer:
    """Calls `function(*tensors)`, recording one graph for each set of shapes.

    The function must not wait for the GPU. All graphs share their memory, so results last until the next call.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *tensors: Tensor) -> Tensor:
        key = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if key not in self.graphs:
            self.graphs[key] = self._record(tensors)
        graph, inputs, result = self.graphs[key]
        for target, tensor in zip(inputs, tensors, strict=True):
            target.copy_(tensor, non_blocking=True)
        graph.replay()
        return result

    def _record(self, tensors: Sequence[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        inputs = [tensor.to("cuda", copy=True) for tensor in tensors]
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.function(*inputs)  # whatever compiles on first use cannot do so while it is recorded
            self.stream.synchronize()
            graph.capture_begin(self.pool, capture_error_mode="thread_local")  # loader and NCCL threads go on
            try:
                result = self.function(*inputs)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        return graph, inputs, result
