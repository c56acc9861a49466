"""`torch.compile` where it works, and the same code uncompiled where it does not."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

log = logging.getLogger(__name__)


@cache
def can_compile(device_type: str) -> bool:
    """Whether this machine has the compiler that `torch.compile` needs. Says so once if it has not."""
    try:
        if device_type == "cpu":
            from torch._inductor.cpp_builder import get_cpp_compiler

            get_cpp_compiler()
        else:
            import triton

            triton.runtime.driver.active.get_current_target()  # builds Triton's launcher, which takes a C compiler
    except Exception as error:  # torch and Triton each have several ways to say so
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        log.warning("No working compiler for %s, so layers run uncompiled and slower (%s)", device_type, cause)
        return False
    return True


def compiled(function: Callable[..., Any], *varying_axes: int) -> Callable[..., Any]:
    """`function`, compiled on first use, once for all sizes of the given axes of its tensor arguments."""
    lazy = cache(lambda: torch.compile(function))

    @wraps(function)
    def run(*arguments: Any) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        if not can_compile(tensors[0].device.type):
            return function(*arguments)
        for tensor in tensors:
            torch._dynamo.maybe_mark_dynamic(tensor, [axis % tensor.dim() for axis in varying_axes])
        return lazy()(*arguments)

    return run
