"""Replaying a function as a CUDA graph, for work that is bound by kernel launches."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

WARM_UP_PASSES = 3
"""Before a recording. Compiled code runs its first pass in another mode, so kernels in it compile in the second too."""


def padded_size(size: int, steps_per_doubling: int) -> int:
    """The next of a few sizes, so that inputs of similar size share a graph."""
    unit = max(64, (1 << size.bit_length()) // (2 * steps_per_doubling))
    return -(-size // unit) * unit


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    result: Tensor


class CudaGraphRunner:
    """Calls a function of named tensors, recording one graph for each set of shapes.

    It runs on the GPU that is current when this is made, and must not wait for it. All graphs share their memory, so
    results last until the next call.
    """

    def __init__(self, function: Callable[[dict[str, Tensor]], Tensor]) -> None:
        self.function = function
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream()
        self.graphs: dict[object, Recording] = {}

    def __call__(self, tensors: dict[str, Tensor]) -> Tensor:
        key = frozenset((name, tensor.shape, tensor.dtype) for name, tensor in tensors.items())
        with torch.cuda.device(self.stream.device):
            if key not in self.graphs:
                self.graphs[key] = self._record(tensors)
            recording = self.graphs[key]
            for name, tensor in tensors.items():
                recording.inputs[name].copy_(tensor, non_blocking=True)
            recording.graph.replay()
        return recording.result

    def _record(self, tensors: dict[str, Tensor]) -> Recording:
        inputs = {name: tensor.to(self.stream.device, copy=True) for name, tensor in tensors.items()}
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for _ in range(WARM_UP_PASSES):
                self.function(inputs)
        graph = torch.cuda.CUDAGraph()
        # This waits for the warm-up and frees its cached memory, which the graphs' own pool could not use.
        # With "thread_local", the loader's and NCCL's threads go on meanwhile.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            result = self.function(inputs)
        return Recording(graph, inputs, result)
