"""Running a Numba kernel on as many threads as torch has.

Numba takes seconds to compile a parallel loop, and compiles all that it calls several times over. So there is one
loop for all kernels, which calls them by their address.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic

_last = threading.local()
_pool = threading.Lock()
"""Where Numba has no OpenMP, it ends the process if two threads use its pool at once."""


def kernel_for_threads(function: Callable[[Any, int], None]) -> Any:
    """Compile a function of a pointer to a job's int64 numbers, and of which part of the job to do."""
    signature = types.void(types.CPointer(types.int64), types.int64)
    return numba.cfunc(signature, cache=True, error_model="numpy")(function)


def share_among_threads(most_parts: int) -> int:
    """Into how many parts to split a job."""
    torch_threads = torch.get_num_threads()
    threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)
    if getattr(_last, "threads", None) != threads:
        numba.set_num_threads(threads)  # the first call starts Numba's pool, which resets the count that torch shares
        torch.set_num_threads(torch_threads)
        _last.threads = threads
    return max(1, min(threads, most_parts))


def run_parts(kernel: Any, job: Sequence[int], parts: int) -> None:
    """Do the `parts` of the `job` side by side, with a `kernel_for_threads`."""
    with _pool if parts > 1 else nullcontext():
        _run_parts(kernel.address, np.array(job, np.int64), parts)


@intrinsic
def _call(typing: Any, address: types.Type, job: types.Type, part: types.Type) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        arguments = [context.make_array(job)(context, builder, values[1]).data, values[2]]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.void(types.int64, job, types.int64), generate


@njit(cache=True, nogil=True, parallel=True)
def _run_parts(address: int, job: np.ndarray, parts: int) -> None:
    if parts == 1:  # the thread pool is not entered, as it cannot be in a forked worker
        return _call(address, job, 0)
    for part in prange(parts):
        _call(address, job, part)
