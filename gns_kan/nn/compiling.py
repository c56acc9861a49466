"""`torch.compile` where it works, and the same code uncompiled where it does not."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch

from gns_kan.runtime.errors import CompileError, first_line

log = logging.getLogger(__name__)

_enabled = True


def use_compiler(enabled: bool) -> None:
    """Choose whether layers and training steps may use `torch.compile`."""
    global _enabled
    _enabled = enabled


@contextmanager
def explaining_compile_errors() -> Iterator[None]:
    """Around compiled code, and around its backward pass, which is compiled only when it first runs."""
    try:
        yield
    except torch._dynamo.exc.TorchDynamoException as error:
        cause = first_line(getattr(error, "inner_exception", error))
        raise CompileError(
            f"torch.compile failed ({cause}); pass --compile false, or in Python call gns_kan.nn.use_compiler(False)"
        ) from error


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
        cause = first_line(error)
        log.warning("No working compiler for %s, so layers run uncompiled and slower (%s)", device_type, cause)
        return False
    return True


def may_compile(device_type: str) -> bool:
    """Whether compiling is both allowed and possible."""
    return _enabled and can_compile(device_type)


def compiled(function: Callable[..., Any], *varying_axes: int) -> Callable[..., Any]:
    """`function`, compiled on first use, once for all sizes of the given axes of its tensor arguments."""
    compile_once = cache(lambda: torch.compile(function))

    @wraps(function)
    def run(*arguments: Any) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        if not may_compile(tensors[0].device.type):
            return function(*arguments)
        for tensor in tensors:
            torch._dynamo.maybe_mark_dynamic(tensor, [axis % tensor.dim() for axis in varying_axes])
        with explaining_compile_errors():
            return compile_once()(*arguments)

    return run
