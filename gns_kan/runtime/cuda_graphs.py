"""Replaying a function as a CUDA graph, for work that is bound by kernel launches."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gns_kan.runtime.errors import CompileError, first_line

WARM_UP_PASSES = 3
"""Before a recording. Compiled code runs its first pass in another mode, so kernels in it compile in the second too."""


def padded_size(size: int, steps_per_doubling: int) -> int:
    """The next of a few sizes, so that inputs of similar size share a graph."""
    unit = max(64, (1 << size.bit_length()) // (2 * steps_per_doubling))
    return -(-size // unit) * unit


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    result: Any


class CudaGraphRunner:
    """Calls a function of named tensors and of constants, recording one graph for each set of shapes and constants.

    The first `eager_calls` with each are not recorded. It runs on the GPU that is current when this is made, and must
    not wait for it. All graphs share their memory, so results last until the next call.
    """

    def __init__(self, function: Callable[..., Any], eager_calls: int = 0) -> None:
        self.function = function
        self.eager_calls = eager_calls
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = _side_stream(torch.cuda.current_device())
        self.graphs: dict[Hashable, Recording] = {}
        self._calls: Counter[Hashable] = Counter()

    def __call__(self, tensors: dict[str, Tensor], *constants: Hashable) -> Any:
        shapes = frozenset((name, tensor.shape, tensor.dtype) for name, tensor in tensors.items())
        key = shapes, constants, _precision()
        with torch.cuda.device(self.stream.device):
            if key not in self.graphs:
                self._calls[key] += 1
                if self._calls[key] <= self.eager_calls:
                    return self._run(tensors, constants)
                self.graphs[key] = self._record(tensors, constants)
            recording = self.graphs[key]
            for name, tensor in tensors.items():
                recording.inputs[name].copy_(tensor, non_blocking=True)
            recording.graph.replay()
        return recording.result

    def _run(self, tensors: dict[str, Tensor], constants: tuple[Hashable, ...]) -> Any:
        if not torch.is_autocast_enabled("cuda"):
            return self.function(tensors, *constants)
        with torch.autocast("cuda", torch.get_autocast_dtype("cuda"), cache_enabled=False):  # as its cache is freed
            return self.function(tensors, *constants)

    def _record(self, tensors: dict[str, Tensor], constants: tuple[Hashable, ...]) -> Recording:
        inputs = {name: tensor.to(self.stream.device, copy=True) for name, tensor in tensors.items()}
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for _ in range(max(1, WARM_UP_PASSES - self.eager_calls)):
                self._run(inputs, constants)
        graph = torch.cuda.CUDAGraph()
        # This waits for the warm-up and frees its cached memory, which the graphs' own pool could not use.
        # With "thread_local", the loader's and NCCL's threads go on meanwhile.
        recording = torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local")
        try:
            with _without_garbage_collection(), recording:
                result = self._run(inputs, constants)
        except RuntimeError as error:
            raise CompileError(
                f"recording a CUDA graph failed ({first_line(error)}); "
                "pass --compile false, and in training --cuda_graphs false too"
            ) from error
        return Recording(graph, inputs, result)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A recording fails if an older graph is freed during it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """One for all recordings, as cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


def _precision() -> Hashable:
    """The settings that choose the kernels of a matrix product."""
    rounded_to = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
    return rounded_to, torch.backends.cuda.matmul.fp32_precision
